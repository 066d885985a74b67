"""The many ways in which a cell, a column, a file or a folder says train, validation or test."""

from functools import lru_cache

from nestling.core.dataset.splits import SplitName
from nestling.core.labels.fields import plain, words

_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "validation"),
    # Sets that spell `evaluation` out have it beside `training` and `validation`.
    **dict.fromkeys(("test", "testing", "tst", "evaluation"), "test"),
}
_FILLERS = (
    *("set", "sets", "dataset", "data", "split", "image", "images", "img", "imgs", "list"),
    *("public", "private", "is", "in", "for"),
)
_JOINED = {word + filler: split for word, split in _WORDS.items() for filler in ("", *_FILLERS[:9])}
_COLUMN_WORDS = {"split", "splits", "set", "subset", "dataset", "datasets", "partition", "usage", "fold"}
_COLUMNS = {"mluse", "use", "phase", "stage", "mode", "purpose", "traintest", "trainvaltest", "trainortest"}


@lru_cache(maxsize=256)
def split_of(text: str) -> SplitName | None:
    """The split that the text says, and nothing else: `Val.`, `training_set`, `PublicTest`, `val2017`."""
    rest = [word for word in words(text) if word not in _FILLERS and not word.isdigit()]
    return _JOINED.get("".join(rest))


def split_in(name: str) -> SplitName | None:
    """The one split that a name mentions. `seg_train` does, but so does `bullet_train`."""
    found = {_JOINED[word] for word in words(name) if word in _JOINED}
    return split_of(name) or (found.pop() if len(found) == 1 else None)


def names_a_split_column(name: str) -> bool:
    return plain(name) in _COLUMNS or not _COLUMN_WORDS.isdisjoint(words(name))


def split_of_path(path: str, *, exact: bool = False) -> SplitName | None:
    """The split that a file's name mentions, or else its nearest folder's."""
    *folders, name = path.split("/")
    found = map(split_of if exact else split_in, [name.rpartition(".")[0], *reversed(folders)])
    return next(filter(None, found), None)
