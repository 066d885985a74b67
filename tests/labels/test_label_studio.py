import json

import pytest

from nestling.core.errors import InputError


def choice(*classes, control="choice"):
    return {"from_name": control, "type": "choices", "value": {"choices": list(classes)}}


def task(image, *annotations):
    return {"id": 1, "data": {"image": image}, "annotations": list(annotations)}


def annotation(*results, **fields):
    return {"result": list(results), **fields}


@pytest.fixture
def export(read):
    return lambda *tasks, **options: read(json.dumps(tasks), "export.json", **options)


def test_only_agreed_human_annotations_count(export):
    cat, dog = annotation(choice("cat")), annotation(choice("dog"))
    reading = export(
        task("1.jpg", cat, cat),
        task("2.jpg", cat | {"was_cancelled": True}, dog),
        task("3.jpg", cat, dog | {"ground_truth": True}),
        task("4.jpg", cat, dog),
        task("5.jpg") | {"predictions": [cat]},
    )
    assert [example.label for example in reading.examples] == ["cat", "dog", "dog"]
    assert [skipped.reason for skipped in reading.skipped] == [
        "has annotations with conflicting labels: 'cat', 'dog'",
        "has no label",
    ]


def test_server_paths_become_relative_references(export):
    cat = annotation(choice("cat"))
    reading = export(task("/data/local-files/?d=my%20pets/a.jpg", cat), task("/data/upload/3/1f-b.jpg", cat))
    assert [example.uri for example in reading.examples] == [
        "s3://bucket/set/my pets/a.jpg",
        "s3://bucket/set/upload/3/1f-b.jpg",
    ]
    assert "labels.images_root" in reading.warnings[0]


def test_two_questions_ask_for_the_attribute(export):
    both = task("1.jpg", annotation(choice("cat"), choice("sharp", control="quality")))
    with pytest.raises(InputError, match=r"'choice', 'quality'\. Set labels\.attribute"):
        export(both)
    assert export(both, attribute="quality").classes == {"sharp": 1}


BOX = {"from_name": "box", "type": "rectanglelabels", "value": {"x": 1, "rectanglelabels": ["cat"]}}
ABOUT_BOX = {"from_name": "pose", "type": "choices", "value": {"x": 1, "choices": ["sitting"]}}


@pytest.mark.parametrize("results", [[BOX], [BOX, ABOUT_BOX]])
def test_other_tasks_are_refused(export, results):
    with pytest.raises(InputError, match="wrong task"):
        export(task("1.jpg", annotation(choice("cat"))), task("2.jpg", annotation(*results)))


def test_the_short_json_and_csv_exports_agree(export, read):
    record = {
        "image": "/data/local-files/?d=a.jpg",
        "id": 1,
        "choice": "cat",
        "annotator": 1,
        "annotation_id": 4,
    }
    table = read(",".join(record) + "\n" + ",".join(map(str, record.values())), "export.csv")
    for reading in (export(record), table):
        assert [(example.uri, example.label) for example in reading.examples] == [
            ("s3://bucket/set/a.jpg", "cat")
        ]
    both = export(record | {"choice": {"choices": ["cat", "dog"]}})
    cell = read('image,choice\na.jpg,"{""choices"": [""cat"", ""dog""]}"\n', "export.csv")
    assert both.examples[0].tags == cell.examples[0].tags == ("cat", "dog")


def test_several_choices_are_tags_and_only_an_annotated_task_can_have_none(export):
    reading = export(
        task("1.jpg", annotation(choice("dog", "cat")), annotation(choice("cat", "dog"))),
        task("2.jpg", annotation()),
        task("3.jpg"),
    )
    assert [example.tags for example in reading.examples] == [("cat", "dog"), ()]
    assert [skipped.reason for skipped in reading.skipped] == ["has no label"]


def test_the_reasons_that_suggest_gave_are_not_taken_for_groups(export):
    tasks = [task(f"{n}.jpg", annotation(choice("cat" if n % 3 else "dog"))) for n in range(80)]
    for number, each in enumerate(tasks):
        each["data"]["reason"] = f"The model is only {50 + number // 2}% sure."
    assert len(export(*tasks).examples) == 80
