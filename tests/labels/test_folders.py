import pytest

from nestling.core.errors import InputError
from nestling.core.labels import read_folder


@pytest.fixture
def folder(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


def summary(reading):
    return [(example.label, example.split) for example in reading.examples]


def test_clutter_is_ignored_and_strays_are_listed(folder):
    root = folder(
        *("cat/1.JPG", "cat/._1.JPG", "cat/Thumbs.db", "cat/notes.txt", "dog/2024/1.png", "docs/a.pdf"),
        *("__MACOSX/cat/1.JPG", ".cache/1.jpg", "stray.jpg"),
    )
    reading = read_folder(root)
    assert [(e.ref, e.label, e.line) for e in reading.examples] == [
        (f"{root}/cat/1.JPG", "cat", 1),
        (f"{root}/dog/2024/1.png", "dog", 4),
    ]
    assert [skipped.reason for skipped in reading.skipped] == [
        "'cat/notes.txt' is not an image",
        "'docs/a.pdf' is not an image",
        "'stray.jpg' is not in a class folder",
    ]
    assert reading.warnings == [
        "Folders inside a class folder are not classes: 'dog/2024/1.png' is of the class 'dog'.",
        "These folders hold no images, so they are not classes: 'docs'.",
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Train/cat/1.jpg", "test/2.jpg", "val/cat/3.jpg"], [("cat", "train"), ("cat", "validation")]),
        (["train/cat/1.jpg", "train/dog/1.jpg", "more/1.jpg"], [("cat", "train"), ("dog", "train")]),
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
