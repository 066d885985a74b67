"""Label files with what lies around them: images, other label files, maps of names, and zip files."""

import zipfile
from pathlib import Path

import pytest

from nestling.core.errors import InputError
from nestling.core.labels.folders import open_path, why_no_image_exists
from nestling.core.labels.reading import Limits
from nestling.core.settings.schema import LabelSettings

IDS = "id,label\n1,cat\n2,dog\n3,dog\n"
NAMES = "file,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,dog\n"


def read(path, **settings):
    with open_path(path, LabelSettings(**settings)) as reading:
        return reading


def images(folder, ending="jpg"):
    return {f"{folder}/{at}.{ending}": "" for at in (1, 2, 3)}


def found(reading, root):
    return [example.uri.removeprefix(f"{root}/") for example in reading.examples]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([{"train.csv": IDS}, images("train", "png"), images("test")], images("train", "png")),
        ([{"labels.csv": IDS}, images("jpeg/train"), images("jpeg/test")], images("jpeg/train")),
        ([{"labels.csv": NAMES}, images("photos"), images("photo_masks")], images("photos")),
        ([{"labels.csv": IDS}, "p1/1.jpg", "p1/2.jpg", "p2/3.jpg"], ["p1/1.jpg", "p1/2.jpg", "p2/3.jpg"]),
        ([{"labels.csv": NAMES}, "cat/1.jpg", images("dog")], ["cat/1.jpg", "dog/2.jpg", "dog/3.jpg"]),
        ([{"annotations/all.csv": NAMES}, images("images")], images("images")),
        ([{"a.csv": "/kaggle/in/a/1.jpg,x\n/kaggle/in/a/2.jpg,y\n"}, images("a")], ["a/1.jpg", "a/2.jpg"]),
        (
            [{"a.csv": "é.jpg,x\nB.JPG,y\nc.jpg,y\n"}, "e\u0301.jpg", "b.jpg", "c.jpg"],
            ["e\u0301.jpg", "b.jpg", "c.jpg"],
        ),
        ([{"a.jsonl": '{"image_id": 1, "label": "x"}'}, images("a")], ["a/1.jpg"]),
    ],
)
def test_images_are_found_from_their_names(folder, files, expected):
    root = folder(*files)
    for source in (root, root / next(iter(files[0]))):
        assert [
            Path(ref).samefile(root / path)
            for ref, path in zip((e.uri for e in read(source).examples), expected, strict=True)
        ] == [True] * len(expected)


def test_an_absent_image_is_not_replaced_by_a_namesake(folder):
    root = folder({"train.csv": NAMES}, "train/1.jpg", "train/2.jpg", images("test"))
    reading = read(root)
    assert found(reading, root) == ["train/1.jpg", "train/2.jpg", "3.jpg"]
    assert ([example.line for example in reading.missing], why_no_image_exists(reading)) == ([4], None)


def test_two_folders_that_could_hold_the_images_ask(folder):
    root = folder({"labels.csv": IDS}, images("small"), images("large"))
    with pytest.raises(InputError, match=r"'large/'.*labels\.images_root|'small/'.*labels\.images_root"):
        read(root)
    assert found(read(root, images_root="large"), root) == list(images("large"))


def test_a_foreign_prefix_is_taken_off_until_the_images_are_found(folder, monkeypatch):
    root = folder({"set/a.csv": "gs://b/2024/cam/1.jpg,x\ngs://b/2024/cam/2.jpg,y\n"}, images("copy/cam"))
    monkeypatch.chdir(root)
    for given in ("copy", "copy/cam", "../copy"):
        assert found(read(root / "set/a.csv", images_root=given), root) == [
            "copy/cam/1.jpg",
            "copy/cam/2.jpg",
        ]
    # Paths that differ at their start on both sides may be namesakes, such as train/1.jpg and test/1.jpg.
    assert "labels.images_root" in why_no_image_exists(read(root / "set/a.csv", images_root="."))


def test_a_file_whose_images_are_all_absent_says_so(folder):
    root = folder({"labels.csv": NAMES})
    assert "None of the 3 images exists" in why_no_image_exists(read(root / "labels.csv"))
    with pytest.raises(InputError, match=r"None of the images of labels\.csv exists"):
        read(root)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ({"label_num_to_disease_map.json": '{"0": "cat", "1": "dog", "2": "fox"}'}, ["cat", "dog"]),
        ({"class_to_idx.json": '{"cat": 0, "dog": 1}'}, ["cat", "dog"]),
        ({"classes.txt": "cat\ndog\n"}, ["cat", "dog"]),
        ({"synsets.txt": "0 Blue Jay\n1 dog\n"}, ["Blue Jay", "dog"]),
        ({"categories.csv": "id,name\n1,dog\n0,cat\n"}, ["cat", "dog"]),
        ({"names.json": '{"0": "cat"}'}, ["0", "1"]),
        ({"classes.txt": "cat\ndog\n", "names.txt": "dog\ncat\n"}, ["0", "1"]),
    ],
)
def test_numbered_classes_are_named_by_a_map_that_fits(folder, names, classes):
    root = folder({"train.csv": "id,label\n1,0\n2,1\n3,1\n"}, names, images("train"))
    for source in (root, root / "train.csv"):
        reading = read(source)
        assert reading.classes == dict(zip(classes, [1, 2], strict=True))
        assert next(iter(names)) in reading.warnings[-1]
    assert next(iter(names)) not in [file.path for file in read(root).passed_over] or classes == ["0", "1"]


def test_a_list_of_names_that_may_count_from_0_or_1_is_not_used(folder):
    root = folder({"a.csv": "1.jpg,1\n2.jpg,2\n", "classes.txt": "a\nb\nc\n"}, images("."))
    assert list(read(root).classes) == ["1", "2"]


@pytest.mark.parametrize(
    "files",
    [
        {"train/metadata.csv": NAMES, "valid/metadata.csv": NAMES},
        {"train.csv": IDS, "val.csv": IDS, "test.csv": "id\n1\n", "sample_submission.csv": IDS},
        dict.fromkeys(
            ["train/_classes.csv", "valid/_classes.csv"],
            "filename, cat, dog\n1.jpg, 1, 0\n2.jpg, 0, 1\n3.jpg, 0, 1",
        ),
    ],
)
def test_a_label_file_for_each_split(folder, files):
    root = folder(files, images("train"), images("valid"), images("test"))
    reading = read(root)
    assert found(reading, root) == [*images("train"), *images("valid")]
    assert (reading.classes, reading.splits) == ({"cat": 2, "dog": 4}, {"train": 3, "validation": 3})
    assert {file.path for file in reading.passed_over} >= images("test").keys()


def test_one_split_with_tags_makes_them_all_multi_label(folder):
    root = folder(
        {"train.csv": IDS + "4,cat|dog\n", "test.csv": IDS}, images("train"), "train/4.jpg", images("test")
    )
    assert [example.tags for example in read(root).examples][-2:] == [("dog",), ("cat", "dog")]


def test_rival_label_files_are_refused(folder):
    root = folder({"v1.csv": NAMES, "v2.csv": NAMES.replace("cat", "fox")}, images("."))
    with pytest.raises(InputError, match=r"several label files \('v1\.csv', 'v2\.csv'\)"):
        read(root)


def test_a_label_file_that_needs_a_setting_is_not_passed_over(folder):
    root = folder(
        {"meta.csv": "image_id,dx,sex\n1,mel,m\n2,nv,f\n"}, "images_part_1/1.jpg", "images_part_2/2.jpg"
    )
    with pytest.raises(InputError, match=r"meta\.csv line 1: .*labels\.attribute"):
        read(root)
    assert list(read(root, attribute="dx").classes) == ["mel", "nv"]


@pytest.mark.parametrize(
    "text",
    [
        "image,photographer\n" + "".join(f"{name},Ann\n" for name in images("cat") | images("dog")),
        "image,author,licence\ncat/1.jpg,Ann,MIT\n",
        "image,label\ncat/1.jpg,cat\n",
    ],
)
def test_other_tables_beside_class_folders_do_not_replace_them(folder, text):
    reading = read(folder({"table.csv": text}, images("cat"), images("dog")))
    assert (reading.classes, [file.path for file in reading.passed_over]) == (
        {"cat": 3, "dog": 3},
        ["table.csv"],
    )


def test_a_short_table_that_contradicts_class_folders_is_asked_about(folder):
    root = folder({"table.csv": "image,label\ncat/1.jpg,dog\n"}, images("cat"), images("dog"))
    with pytest.raises(InputError, match=r"labels\.ignore=table\.csv"):
        read(root)
    assert read(root, table="table.csv").classes == {"dog": 1}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def test_a_zip_files_images_last_as_long_as_they_are_needed(tmp_path):
    files = {"set\\labels.csv": "é.jpg,cat\n/etc/a.jpg,dog\n", "set/é.jpg": "pixels", "__MACOSX/a/1.jpg": ""}
    path = zipped(tmp_path / "set.ZIP", files)
    with open_path(path, LabelSettings()) as reading:
        (image,) = (Path(example.uri) for example in reading.examples)
        assert (image.read_text(), reading.skipped[0].reason) == (
            "pixels",
            "names a file outside the zip file",
        )
    assert not image.exists()
    with open_path(path, LabelSettings(), images=False) as reading:
        assert Path(reading.examples[0].uri).read_text() == ""


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../cat/1.jpg": ""}, "leads out of it"),
        ({"/cat/1.jpg": ""}, "leads out of it"),
        ({"cat/1.jpg": "x" * 2000}, "unpacks to 2,000 bytes"),
        (dict.fromkeys(map("cat/{}.jpg".format, range(6)), ""), "more than 5 files"),
        ({"cat": "", "cat/1.jpg": ""}, "cannot be unpacked"),
        ({"1.jpg": ""}, r"set\.zip has no images in class folders"),
    ],
)
def test_a_zip_file_that_cannot_be_used_is_refused(tmp_path, files, message):
    path, limits = zipped(tmp_path / "set.zip", files), Limits(files=5, unpacked_bytes=1000)
    with pytest.raises(InputError, match=message), open_path(path, LabelSettings(), limits=limits):
        pass


def test_half_a_download_is_refused(tmp_path):
    path = zipped(tmp_path / "set.zip", images("cat"))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="not a whole zip file"):
        read(path)


def test_a_map_names_numbers_that_a_spreadsheet_wrote_above_its_total(folder):
    table = "id,label\n1,0.0\n2,1.0\n3,1.0\nTotal,2.0\n"
    root = folder({"train.csv": table, "classes.txt": "cat\ndog\n"}, images("train"))
    assert read(root).classes == {"cat": 1, "dog": 2}


def test_lists_that_give_a_split_and_no_classes_are_used(folder):
    lists = {"meta/train.txt": "cat/1\ndog/2\n", "meta/test.txt": "dog/3\n"}
    reading = read(folder(lists, images("images/cat"), images("images/dog")))
    assert reading.splits == {"train": 2, "test": 1}
