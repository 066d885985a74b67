import json

import pytest

from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.writing import manifest_line

TAGS = [("sea",), ("sea", "sun"), (), ("sun", "tree"), ("tree",)]


def table(*labels, header="image,label"):
    return f"{header}\n" + "".join(f'{at}.jpg,"{label}"\n' for at, label in enumerate(labels))


def marks(yes, no, separator=","):
    rows = [["file", "sea", "sun", "tree"]]
    rows += [[f"{at}.jpg", *(yes if t in tags else no for t in rows[0][1:])] for at, tags in enumerate(TAGS)]
    return "\n".join(map(separator.join, rows))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", marks("1", "0")),
        ("a.csv", marks("1.0", "0.0") + "\nTotal,2,2,2"),
        ("a.csv", marks("TRUE", "FALSE", ";")),
        ("a.csv", marks("x", "")),
        ("a.txt", marks("1", "-1", "  ")),
        ("_classes.csv", marks("1", "0", ", ")),
        ("a.csv", table(*map("|".join, TAGS))),
        ("a.csv", table(*map("; ".join, TAGS), header="image,tags")),
        ("a.csv", table(*map(list, TAGS))),
        ("a.csv", table(*(str(list(tags)).replace(",", "") for tags in TAGS))),
        ("a.csv", table("sea", "[sea, sun]", "[]", "[sun,tree]", "tree")),
        ("a.csv", "".join(",".join([f"{at}.jpg", *tags]) + "\n" for at, tags in enumerate(TAGS))),
        (
            "a.csv",
            "image,tag 1,tag 2\n" + "\n".join(",".join([f"{at}.jpg", *t]) for at, t in enumerate(TAGS)),
        ),
        ("a.jsonl", [{"image": f"{at}.jpg", "labels": tags} for at, tags in enumerate(TAGS)]),
        ("a.jsonl", [{"image": f"{at}.jpg", "seen": tags} for at, tags in enumerate(TAGS)]),
        ("a.jsonl", [{"image": f"{at}.jpg", "tags": "|".join(tags)} for at, tags in enumerate(TAGS)]),
        (
            "a.jsonl",
            [
                {"image": f"{at}.jpg"} | {t: t in tags for t in ("sea", "sun", "tree")}
                for at, tags in enumerate(TAGS)
            ],
        ),
        ("a.json", json.dumps({f"{at}.jpg": tags for at, tags in enumerate(TAGS)})),
    ],
)
def test_tags_read_the_same_however_they_are_written(read, name, content):
    reading = read(content, name)
    assert (reading.task, [example.tags for example in reading.examples]) == ("multi-label", TAGS)
    assert reading.classes == {"sea": 2, "sun": 2, "tree": 2}


@pytest.mark.parametrize("separator", [" ", ",", "+"])
def test_other_separators_are_refused_until_they_are_named(read, separator):
    text = table(*map(separator.join, TAGS))
    with pytest.raises(InputError, match=rf"line 3: .*labels\.separator='\{separator}'.*labels\.task"):
        read(text, "a.csv")
    assert [example.tags for example in read(text, "a.csv", separator=separator).examples] == TAGS
    assert f"sea{separator}sun" in read(text, "a.csv", task="single-label").classes


@pytest.mark.parametrize(
    "names",
    [
        ["Blue Jay", "Jay", "Fish Crow", "Crow"],
        ["dog", "hot dog", "corn dog"],
        ["red apple", "green apple", "red pepper", "green pepper"],
        ["early blight", "late blight", "healthy"],
        ["tench; Tinca tinca", "goldfish; Carassius", "shark"],
        ["Jay, Blue", "Jay, Green", "Crow"],
        ["A+", "A", "B+", "B", "C++"],
        ["[unclear]", "(none)", "cat (young)", "cat (old)"],
    ],
)
def test_names_that_only_look_like_lists_stay_whole(read, names):
    reading = read(table(*names), "a.csv")
    assert (reading.task, [example.label for example in reading.examples]) == ("single-label", names)


def test_tags_may_come_in_more_combinations_than_there_may_be_classes(read):
    cells = [f"a{at % 40}|b{at // 40}" for at in range(1600)]
    assert len(read(table(*cells), "a.csv").classes) == 80
    with pytest.raises(InputError, match=r"labels\.separator"):
        read(table("a1", *(cell.replace("|", " ") for cell in cells), *(f"a{n}" for n in range(40))), "a.csv")


SINGLE = "".join(f"{at}.jpg,{'cat' if at % 2 else 'dog'}\n" for at in range(40))
ONE_HOT = "image,cat,dog\n" + "".join(f"{at}.jpg,{at % 2},{1 - at % 2}\n" for at in range(40))


@pytest.mark.parametrize(
    "text", [SINGLE + "x.jpg,cat\nx.jpg,dog\n", SINGLE + "x.jpg,cat|dog\n", ONE_HOT + "x.jpg,1,1\n"]
)
def test_a_stray_conflict_does_not_change_the_task(read, text):
    reading = read(text, "a.csv")
    assert (reading.task, reading.classes) == ("single-label", {"cat": 20, "dog": 20})
    assert all(example.tags is None for example in reading.examples)
    assert "conflicting labels" in reading.skipped[0].reason
    assert read(text, "a.csv", task="multi-label").examples[-1].tags == ("cat", "dog")


def test_a_row_for_each_tag(read):
    reading = read(SINGLE + "".join(f"{at}.jpg,young\n" for at in range(12)) + "x.jpg,\n", "a.csv")
    assert reading.classes == {"cat": 20, "dog": 20, "young": 12}
    assert (reading.examples[0].tags, reading.examples[-1].tags, reading.skipped) == (
        ("dog", "young"),
        (),
        [],
    )


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (SINGLE + SINGLE.replace("cat", "dog", 12), 28),
        (ONE_HOT + "".join(f"x{at}.jpg,0,0\n" for at in range(20)), 40),
    ],
)
def test_a_file_that_could_be_either_task_asks(read, text, kept):
    with pytest.raises(InputError, match=r"labels\.task to multi-label.*single-label"):
        read(text, "a.csv")
    assert len(read(text, "a.csv", task="single-label").examples) == kept


@pytest.mark.parametrize("cell", ['[""Dog""]', "['Dog']", "('Dog',)", '{""choices"": [""Dog""]}'])
def test_a_list_of_one_is_a_class(read, cell):
    reading = read(table(cell), "a.csv")
    assert (reading.task, reading.classes) == ("single-label", {"Dog": 1})


@pytest.mark.parametrize("label", [[0, 1, 0], [0.2, 0.8], [True, False]])
def test_a_vector_is_not_a_list_of_tags(read, label):
    with pytest.raises(InputError, match="flags, scores or coordinates"):
        read([{"image": "a.jpg", "labels": label}])


def test_tag_columns_among_others_are_named(read):
    text = "image,sex,rust,scab\na.jpg,male,1,1\nb.jpg,female,0,1\n"
    with pytest.raises(InputError, match="or to several that are tags"):
        read(text, "a.csv")
    assert read(text, "a.csv", attribute="rust, scab").classes == {"rust": 1, "scab": 2}


def test_an_uncertain_mark_is_not_guessed(read):
    with pytest.raises(InputError, match="1, 0 and -1"):
        read("image,rust,scab\na.jpg,1,-1\nb.jpg,0,1\n", "a.csv")


def test_tags_are_written_as_ground_truth_writes_them():
    example = Example("s3://b/a.jpg", "", 1).with_tags(["tree", "sea"])
    row = json.loads(
        manifest_line(example, classes=["sea", "sun", "tree"], confidence={"sea": 1, "tree": 0.5})
    )
    assert row["label"] == [0, 2]
    assert row["label-metadata"] == {
        "class-map": {"0": "sea", "2": "tree"},
        "confidence-map": {"0": 1, "2": 0.5},
        "type": "groundtruth/image-classification-multilabel",
        "human-annotated": "yes",
    }
