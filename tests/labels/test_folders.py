import pytest

from nestling.core.errors import InputError
from nestling.core.labels.folders import read_folder
from nestling.core.settings.schema import LabelSettings


def summary(reading):
    return [(example.label, example.split) for example in reading.examples]


def test_clutter_is_ignored_and_strays_are_listed(folder):
    root = folder(
        *("cat/1.JPG", "cat/._1.JPG", "cat/Thumbs.db", "cat/notes.txt", "dog/2024/1.png", "docs/a.pdf"),
        *("__MACOSX/cat/1.JPG", ".cache/1.jpg", "stray.jpg"),
    )
    reading = read_folder(root, settings=LabelSettings(group="none"))
    assert [(e.uri, e.label, e.line) for e in reading.examples] == [
        (f"{root}/cat/1.JPG", "cat", 1),
        (f"{root}/dog/2024/1.png", "dog", 4),
    ]
    assert [skipped.reason for skipped in reading.skipped] == [
        "'cat/notes.txt' is not an image",
        "'docs/a.pdf' is not an image",
        "'stray.jpg' is not in a class folder",
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Train/cat/1.jpg", "test/2.jpg", "val/cat/3.jpg"], [("cat", "train"), ("cat", "validation")]),
        (["train/cat/1.jpg", "train/dog/1.jpg", "more/1.jpg"], [("cat", None), ("dog", None)]),
        (["cat/test/1.jpg", "dog/train/1.jpg"], [("cat", "test"), ("dog", "train")]),
        (["bus/1.jpg", "train/1.jpg"], [("bus", None), ("train", None)]),
        (["pets/cat/1.jpg", "pets/dog/1.jpg", "README"], [("cat", None), ("dog", None)]),
    ],
)
def test_layouts(folder, names, expected):
    assert summary(read_folder(folder(*names))) == expected


def test_linked_folders_are_followed_but_not_in_circles(folder):
    root = folder("set/cat/1.jpg", "elsewhere/1.jpg")
    (root / "set/dog").symlink_to(root / "elsewhere")
    (root / "set/cat/up").symlink_to(root / "set")
    assert read_folder(root / "set").classes == {"cat": 1, "dog": 1}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.jpg", "2.jpg"], "no images in class folders"),
        (["train/1.jpg", "test/2.jpg"], "are not classes"),
        (["images/1.jpg", "masks/1.png"], "are not classes"),
        (["train/images/1.jpg", "train/masks/1.png", "val/images/2.jpg"], "are not classes"),
    ],
)
def test_folders_without_classes_are_refused(folder, names, message):
    with pytest.raises(InputError, match=message):
        read_folder(folder(*names))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="absent cannot be read"):
        read_folder(tmp_path / "absent")


def photos(*folders, ending="jpg", mark="", same_names=False):
    """Four in each folder. A mask's folder ends in its photos' class, so that their names match."""
    return [
        f"{folder}/{'' if same_names else folder.rpartition('/')[2]}{at}{mark}.{ending}"
        for folder in folders
        for at in range(4)
    ]


def pets(*parents, **options):
    return photos(*(f"{parent}/{name}" for parent in parents for name in ("cat", "dog")), **options)


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (pets("Training Data", "Testing Data"), ("train", "test")),
        (pets("trainset", "valset"), ("train", "validation")),
        (pets("train2017", "val2017") + photos("test2017"), ("train", "validation")),
        (pets("pets-train/pets-train", "pets-test") + photos("pets-pred"), ("train", "test")),
        (pets("a/b/train/images", "a/b/val/images") + photos("a/b/test/unknown"), ("train", "validation")),
        (pets("training", "validation", "evaluation"), ("train", "validation", "test")),
        (pets("set/train", "set/test", "set/set/train") + photos("examples"), ("train", "test")),
        (photos("cat/train_set", "dog/train_set", "cat/test_set", "dog/test_set"), ("train", "test")),
    ],
)
def test_split_folders_under_other_names(folder, names, splits):
    reading = read_folder(folder(*names))
    assert reading.splits == dict.fromkeys(splits, 8)
    assert reading.classes == dict.fromkeys(["cat", "dog"], 4 * len(splits))
    assert len(reading.passed_over) == len(names) - len(reading.examples)


PETS = photos("cat", "dog")


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (pets("train") + photos("test/test"), "has no label"),
        (pets("Train") + photos("to_predict"), "is outside"),
        (PETS + photos("unlabeled"), "has no label"),
        (PETS + photos("test_images"), "has no label"),
        ([*PETS, "docs/logo.png"], "is not a class"),
        (PETS + pets("pets"), "repeats the class folders"),
        ([*pets("v2/data"), "v2/cover.jpg"], "is not in a class folder"),
        ([*pets("pets"), "paper/figure.png"], "is outside the dataset's folder"),
        (PETS + pets("GT", ending="bmp"), "mask"),
        (PETS + pets("masks", ending="png"), "mask"),
        (pets("images") + pets("annotations", ending="png"), "mask"),
        (PETS + [f"masks/{name[4:-3]}png" for name in PETS], "mask"),
        (PETS + photos("cat", "dog", ending="png"), "mask"),
        (PETS + photos("cat", mark="-seg") + photos("cat", mark="_mask_1", ending="png"), "mask"),
        (photos("cat/images", "dog/images", "cat/masks", same_names=True), "mask"),
    ],
)
def test_what_is_not_a_labelled_photo_is_passed_over(folder, names, reason):
    reading = read_folder(folder(*names))
    assert (reading.classes, reading.splits) == ({"cat": 4, "dog": 4}, {})
    assert all(example.uri.endswith(".jpg") for example in reading.examples)
    assert [reason in file.reason for file in reading.passed_over] == [True] * (len(names) - 8)


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("same_names", [True, False])
@pytest.mark.parametrize(
    "classes",
    [
        ["mask", "no_mask"],
        ["with_mask", "without_mask", "wrong_mask"],
        ["face", "face_mask"],
        ["gloves", "hats", "masks"],
        ["bottles", "caps", "labels"],
        ["bus", "car", "train"],
        ["test_tube", "toy_train"],
        ["invalid", "valid"],
        ["cat_images", "dog_images"],
        ["class_1", "class_2"],
    ],
)
def test_classes_may_have_names_like_those_of_splits_and_masks(folder, classes, same_names, ending):
    reading = read_folder(folder(*photos(*classes, same_names=same_names, ending=ending)))
    assert (reading.classes, reading.splits) == (dict.fromkeys(classes, 4), {})


def test_a_class_called_train_may_have_folders_and_be_split(folder):
    root = folder(
        *photos(*(f"a/{name}/{when}" for name in ("bus", "car", "train") for when in ("day", "night")))
    )
    assert read_folder(root / "a", settings=LabelSettings(group="none")).classes == {
        "bus": 8,
        "car": 8,
        "train": 8,
    }
    folder(*photos("b/train/train", "b/train/bus", "b/test/train"))
    reading = read_folder(root / "b")
    assert (reading.classes, reading.splits) == ({"bus": 4, "train": 8}, {"train": 8, "test": 4})


def test_a_photo_named_mask_is_no_mask_without_a_photo_of_its_own(folder):
    assert read_folder(folder(*photos("on", mark="_mask"), *photos("off"))).classes == {"off": 4, "on": 4}


def test_two_levels_that_could_each_be_the_classes_ask(folder):
    root = folder(*photos(*(f"{kind}/{name}" for kind in ("colour", "grey") for name in ("a", "b", "c"))))
    with pytest.raises(InputError, match=r"labels\.attribute to their depth, 1 or 2"):
        read_folder(root)
    assert list(read_folder(root, settings=LabelSettings(attribute="1")).classes) == ["colour", "grey"]
    assert list(read_folder(root, settings=LabelSettings(attribute="2")).classes) == ["a", "b", "c"]


@pytest.mark.parametrize("names", [["images_001", "images_002"], ["seg_train", "seg_test"], ["images"]])
def test_folders_that_only_hold_images_are_no_classes(folder, names):
    with pytest.raises(InputError, match="are not classes"):
        read_folder(folder(*photos(*names)))
