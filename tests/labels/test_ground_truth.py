import json

import pytest

from nestling.core.errors import InputError


def job(attribute, name, date="2024-01-01T00:00:00", number=0, **metadata):
    defaults = {
        "class-name": name,
        "job-name": f"labeling-job/{attribute}",
        "type": "groundtruth/image-classification",
        "human-annotated": "yes",
        "creation-date": date,
    }
    merged = defaults | {key.replace("_", "-"): value for key, value in metadata.items()}
    return {attribute: number, f"{attribute}-metadata": {k: v for k, v in merged.items() if v is not None}}


def row(image, *jobs, **fields):
    return {
        "source-ref": f"{image}.jpg",
        **{key: value for job in jobs for key, value in job.items()},
        **fields,
    }


def labels(reading):
    return [example.label for example in reading.examples]


FAILED = {"pets-metadata": {"failure-reason": "Tasks expired", "human-annotated": "true"}}
BOXES = job("boxes", None, number={"annotations": [{"top": 1}]}, type="groundtruth/object-detection")
VERDICT = job("check", "bad", "2025-01-01", type="groundtruth/label-verification")


def test_failed_and_unlabelled_rows_are_skipped_by_line(read):
    reading = read(
        [row(1, job("pets", "cat")), row(2, FAILED), row(3), row(4, camera="north"), row(5, VERDICT)]
    )
    assert labels(reading) == ["cat"]
    assert {skipped.line: skipped.reason for skipped in reading.skipped} == {
        2: "labelling failed: 'Tasks expired'",
        3: "has no label",
        4: "has no label",
        5: "has only a verification verdict, which is not a class",
    }


def test_a_models_label_is_kept_but_not_confirmed(read):
    reading = read(
        [row(1, job("pets", "cat", human_annotated="no")), row(2, job("pets", "dog", confidence=0))]
    )
    assert [example.confirmed for example in reading.examples] == [False, True]


def test_the_newest_of_chained_jobs_wins_whatever_the_order_or_time_zone(read):
    old, new = job("pets", "cat", "2024-05-01T12:00:00+02:00"), job("again", "dog", "2024-05-01T11:00:00")
    reading = read(
        [row(1, old, new), row(2, new, old), row(3, old), row(4, old, VERDICT), row(5, BOXES, old)]
    )
    assert labels(reading) == ["dog", "dog", "cat", "cat", "cat"]
    assert "newest label" in reading.warnings[0]


def test_the_attribute_overrides_the_newest_job(read):
    rows = [row(1, job("pets", "cat"), job("again", "dog", "2025-01-01")), row(2, job("again", "dog"))]
    reading = read(rows, attribute="pets")
    assert (labels(reading), reading.attribute, len(reading.skipped)) == (["cat"], "pets", 1)


@pytest.mark.parametrize("date", [None, "2024-01-01T00:00:00", "last week"])
def test_jobs_that_cannot_be_ordered_ask_for_the_attribute(read, date):
    with pytest.raises(InputError, match=r"line 1: .*'pets', 'again'.*labels\.attribute"):
        read([row(1, job("pets", "cat"), job("again", "dog", date))])


def test_jobs_that_asked_different_questions_are_not_mixed(read):
    rows = [
        row(1, job("species", "cat"), job("colour", "black", "2025-01-01")),
        row(2, job("species", "dog"), job("colour", "white", "2025-01-01")),
        row(3, job("species", "dog")),
    ]
    with pytest.raises(InputError, match=r"no class in common\. Set labels\.attribute"):
        read(rows)


def test_an_unknown_attribute_lists_those_present(read):
    with pytest.raises(InputError, match=r"no attribute 'pest'.*\('pets'\)"):
        read([row(1, job("pets", "cat"))], attribute="pest")


def test_a_verdict_is_no_class_even_when_named(read):
    with pytest.raises(InputError, match="verification verdict"):
        read([row(1, job("pets", "cat"), VERDICT)], attribute="check")


def test_numbers_without_names_are_classes(read):
    values = [0, "1", 1.0, float("nan"), None]
    reading = read([row(at, **{"class": value}) for at, value in enumerate(values)])
    assert (reading.classes, reading.attribute) == ({"0": 1, "1": 2}, "class")


def test_a_bare_number_takes_its_name_from_other_rows_or_is_skipped(read):
    rows = [row(1, pets=7), row(2, job("pets", "cat", number=7)), row(3, job("pets", None, number=8))]
    reading = read(rows)
    assert labels(reading) == ["cat", "cat"]
    assert "no class-name" in reading.skipped[0].reason


def test_several_plain_fields_ask_for_the_attribute(read):
    rows = [row(1, species="cat", camera="north")]
    with pytest.raises(InputError, match=r"'species', 'camera'\. Set labels\.attribute"):
        read(rows)
    assert labels(read(rows, attribute="Species")) == ["cat"]


def test_other_metadata_is_not_a_job(read):
    assert labels(read([{"image": "a.jpg", "image-metadata": {"iso": 100}, "label": "cat"}])) == ["cat"]


def test_rekognition_names_an_attribute_after_each_class(read):
    reading = read([row(1, job("set_cat", "cat", number=1)), row(2, job("set_dog", "dog", number=1))])
    assert (labels(reading), reading.attribute) == (["cat", "dog"], None)


@pytest.mark.parametrize(
    "other",
    [
        BOXES,
        job("m-ref", None, number="s3://bucket/mask.png", type="groundtruth/semantic-segmentation"),
        {"label": [{"name": "cat", "x": 1}]},
        {"label": "cat", "bbox": [1, 2, 3, 4]},
    ],
)
def test_another_task_refuses_the_whole_file(read, other):
    with pytest.raises(InputError, match=r"line 2: .*wrong task"):
        read([row(1, job("pets", "cat")), row(2, other)])


def tags(*numbers):
    kind = "groundtruth/image-classification-multilabel"
    return job("tags", None, number=list(numbers), type=kind, class_map={"0": "cat", "1": "dog"})


@pytest.mark.parametrize(
    "both",
    [
        tags(1, 0),
        job("set_cat", "cat", number=1) | job("set_dog", "dog", "2025-01-01", number=1),
        job("a", "cat", job_name="one") | job("b", "dog", "2024-01-01T00:00:00.004", job_name="one"),
    ],
)
def test_one_job_may_give_an_image_several_tags(read, both):
    reading = read([row(1, job("pets", "cat")), row(2, both)])
    assert [example.tags for example in reading.examples] == [("cat",), ("cat", "dog")]


def test_a_multi_label_job_is_multi_label_however_few_its_tags(read):
    reading = read([row(1, tags(0)), row(2, tags()), row(3, FAILED), row(4, tags(7))])
    assert (reading.task, [example.tags for example in reading.examples]) == ("multi-label", [("cat",), ()])
    assert "class-map lacks" in reading.skipped[1].reason


def test_a_broken_line_costs_only_itself(read):
    good = json.dumps(row(1, job("pets", "cat")))
    reading = read(f"{good[:30]}\n\n{good}\n{'[' * 100_000}\n42\n")
    assert [example.line for example in reading.examples] == [3]
    assert [skipped.line for skipped in reading.skipped] == [1, 4, 5]


def test_indented_objects_and_arrays_are_read_with_their_lines(read):
    rows = [row(1, label="cat"), row(2, label="dog")]
    for text, lines in [
        ("\n".join(json.dumps(each, indent=1) for each in rows), [1, 5]),
        (json.dumps(rows, indent=1), [2, 6]),
    ]:
        assert [example.line for example in read(text).examples] == lines


def test_a_cut_off_array_is_refused(read):
    text = json.dumps([row(1, label="cat"), row(2, label="dog")], indent=1)
    with pytest.raises(InputError, match="ends inside its JSON array"):
        read(text[:-1])
    with pytest.raises(InputError, match="line 8: this is not valid JSON"):
        read(text[:-8])
