import pytest

from nestling.core.errors import InputError


def splits(reading):
    return [example.split for example in reading.examples]


def table(header, *rows):
    return f"image,{header}\n" + "".join(f"{at}.jpg,{row}\n" for at, row in enumerate(rows))


@pytest.mark.parametrize("name", ["data set", "Subset", "partition", "Usage", "ml_use", "which", "Teil"])
@pytest.mark.parametrize("label", ["label", "species"])
def test_a_split_column_is_found_under_any_name(read, name, label):
    reading = read(table(f"{label},{name}", "cat,Training", "dog,val_set", "cat,PublicTest", "dog,"), "a.csv")
    assert splits(reading) == ["train", "validation", "test", None]
    assert reading.columns == {"image": "image", label: "class", name: "split"}


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("is_valid", ["False", "True"], ["train", "validation"]),
        ("isTest", ["0", "1"], ["train", "test"]),
        ("is_training_image", ["1", "0"], ["train", "test"]),
        ("val,test", ["0,0", "1,0", "0,1"], ["train", "validation", "test"]),
    ],
)
def test_flags_mark_splits(read, header, rows, expected):
    assert splits(read(table(f"label,{header}", *(f"cat,{row}" for row in rows)), "a.csv")) == expected


def test_json_records_have_splits_under_other_names_too(read):
    rows = [{"subset": "test"}, {"is_valid": True}, {"dataset": "coco"}]
    reading = read([{"image": f"{at}.jpg", "label": "cat", **row} for at, row in enumerate(rows)])
    assert splits(reading) == ["test", "validation", None]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        (table("label", "train", "test"), {"train", "test"}),
        (table("vehicle", "train", "train", "bus"), {"train", "bus"}),
        (table("bus,train", "1,0", "0,1"), {"bus", "train"}),
        (table("is_bus,is_train", "1,0", "0,1"), {"is_bus", "is_train"}),
        (table("label,dataset", "cat,voc", "dog,coco"), {"cat", "dog"}),
        (table("label,vehicle", *["red,train"] * 300, "blue,bus"), {"red", "blue"}),
    ],
)
def test_what_only_looks_like_a_split_is_not_one(read, text, classes):
    reading = read(text, "a.csv")
    assert (set(reading.classes), reading.splits, reading.skipped) == (classes, {}, [])


def test_a_split_far_down_a_sorted_table_is_found(read):
    reading = read(table("label,which", *["cat,train"] * 300, "cat,test"), "a.csv")
    assert reading.splits == {"train": 300, "test": 1}


def test_a_one_hot_table_keeps_its_split_and_group(read):
    text = table("cat,dog,is_valid,patient", "1,0,0,p1", "0,1,1,p2")
    found = read(text, "a.csv", group="patient").examples
    assert [(e.label, e.split, e.group) for e in found] == [
        ("cat", "train", "p1"),
        ("dog", "validation", "p2"),
    ]


@pytest.mark.parametrize("name", ["patient", "Lot No.", "Tile ID", "tile", "videoId", "bottle_id", "id"])
def test_an_unused_group_column_is_refused_until_it_is_named(read, name):
    values = [*range(150)] * 2
    text = table(f"label,{name}", *(f"cat,{value}" for value in values))
    records = [{"image": f"{at}.jpg", "label": "cat", name: value} for at, value in enumerate(values)]
    for content, file in ((text, "a.csv"), (records, "a.jsonl")):
        with pytest.raises(InputError, match=f"--set '?labels.group={name}"):
            read(content, file)
        grouped = read(content, file, group=name.upper())
        assert ([e.group for e in grouped.examples], grouped.warnings) == (list(map(str, values)), [])


@pytest.mark.parametrize(
    "text",
    [
        table("label,id", "cat,1", "cat,2"),
        table("label,class_id", "cat,1", "cat,1"),
        table("label,patient_age", "cat,50", "cat,50"),
        table("label,annotator_id", "cat,1", "cat,1"),
        table("label,group,patient", "cat,1,1", "cat,1,1"),
        "image,label,id\na.jpg,cat,1\na.jpg,cat,1\n",
    ],
)
def test_other_columns_are_not(read, text):
    assert read(text, "a.csv").warnings == []


@pytest.mark.parametrize(
    ("content", "name"),
    [(table("label,tile", "cat,1"), "a.csv"), ([{"image": "a.jpg", "label": "x", "tile": 1}], "a.jsonl")],
)
def test_a_group_column_that_is_not_there_is_refused(read, content, name):
    with pytest.raises(InputError, match=r"no column 'tiel'\. Set labels\.group .*'tile'"):
        read(content, name, group="tiel")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a/1.jpg 0\na/2.jpg 1\n", [("a/1.jpg", "0"), ("a/2.jpg", "1")]),
        ("my set/1.jpg 0\nmy set/2 b.jpg 1\n", [("my set/1.jpg", "0"), ("my set/2 b.jpg", "1")]),
        ("1.jpg Blue Jay\n2.jpg Crow\n", [("1.jpg", "Blue Jay"), ("2.jpg", "Crow")]),
        ("0 1.jpg\n1 2.jpg\n", [("1.jpg", "0"), ("2.jpg", "1")]),
    ],
)
def test_lists_with_spaces_between_path_and_class(read, text, expected):
    found = read(text, "list.txt").examples
    assert [(e.uri.removeprefix("s3://bucket/set/"), e.label) for e in found] == expected


@pytest.mark.parametrize(("no", "yes"), [("0.000e+00", "1.000e+00"), ("0E+00", "1E+00"), ("0.0", "1.0")])
def test_flags_may_be_written_as_numpy_and_spreadsheets_write_numbers(read, no, yes):
    reading = read(f"image,cat,dog\na.jpg,{yes},{no}\nb.jpg,{no},{yes}\n", "a.csv")
    assert [example.label for example in reading.examples] == ["cat", "dog"]


def test_a_misspelt_split_in_a_vertex_list_costs_its_row_and_is_no_tag(read):
    text = "TRAINING,gs://b/1.jpg,cat\nTRANING,gs://b/2.jpg,cat\nTEST,gs://b/3.jpg,dog\n"
    reading = read(text, "a.csv", images_root="s3://copy/")
    assert (reading.classes, [row.line for row in reading.skipped]) == ({"cat": 1, "dog": 1}, [2])


def test_a_one_hot_column_may_be_called_mask(read):
    assert read("image,mask,no_mask\na.jpg,1,0\nb.jpg,0,1\n", "a.csv").classes == {"mask": 1, "no_mask": 1}
