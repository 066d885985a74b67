"""Works out which of a folder's subfolders are classes, which are splits, and which are neither."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.fields import plain, words
from nestling.core.labels.rows import Source, listed, quoted
from nestling.core.labels.split_names import split_in, split_of
from nestling.core.labels.tree import Folder

_CONTAINER = re.compile(
    r"(.*(images|imgs|photos|dataset|data)|image|img|pictures|files|raw|all|archive)(part)?\d*"
    r"|(part|batch|chunk|shard|fold|folder)\d+"
)
_UNLABELLED = {
    "pred",
    "predict",
    "prediction",
    "predictions",
    "inference",
    "unlabeled",
    "unlabelled",
    "unsorted",
}
_DOCUMENTS = {
    *("doc", "docs", "documentation", "assets", "figures", "figs", "readme", "cover", "media", "static"),
    *("sample", "samples", "examples", "preview", "previews", "thumbnails", "screenshots"),
}
_STRAY = 2


@dataclass(frozen=True)
class Class:
    folder: Folder
    name: str
    split: SplitName | None = None


@dataclass(frozen=True)
class Unused:
    folder: Folder
    reason: str


def arrange(root: Folder, source: Source) -> list[Class | Unused]:
    """`labels.attribute`, if it is a number, says how many folders down the classes are."""
    if source.attribute.isdecimal():
        return list(_at_level(root, int(source.attribute), None))
    found = list(_arranged(root, source))
    # A set whose only labelled part is called `train` has not been split at all.
    if {place.split for place in found if isinstance(place, Class)} == {"train"}:
        return [Class(place.folder, place.name) if isinstance(place, Class) else place for place in found]
    return found


def _at_level(folder: Folder, level: int, split: SplitName | None) -> Iterator[Class]:
    for child in folder.folders:
        if level <= 1:
            yield Class(child, child.name, split)
        else:
            yield from _at_level(child, level - 1, split_in(child.name) or split)


def _arranged(folder: Folder, source: Source) -> Iterator[Class | Unused]:
    if splits := _splits(folder):
        yield from _by_split(folder, splits, source)
    elif inner := _wrapped(folder):
        yield from _arranged(inner, source)
        reason = f"is outside the dataset's folder, {quoted(inner.path)}"
        yield from (Unused(other, reason) for other in folder.folders if other is not inner)
    else:
        yield from _classes(folder, None, source)


def _is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(plain(name)))


def _is_unlabelled(name: str) -> bool:
    return not _UNLABELLED.isdisjoint(words(name))


def _is_incidental(folder: Folder) -> bool:
    return _is_unlabelled(folder.name) or plain(folder.name) in _DOCUMENTS


def _split_names(folder: Folder) -> dict[Folder, SplitName]:
    """`seg_train` is a split beside `seg_test`, but `toy_train` beside `test_tube` is a class."""

    def rest(name: str) -> tuple[str, ...]:
        return tuple(word for word in words(name) if not split_in(word) and word not in _UNLABELLED)

    named = {child: split for child in folder.folders if (split := split_in(child.name))}
    others = [*named, *(child for child in folder.folders if _is_unlabelled(child.name))]
    return {
        child: split
        for child, split in named.items()
        if split_of(child.name)
        or any(named.get(other) != split and rest(other.name) == rest(child.name) for other in others)
    }


def _splits(folder: Folder) -> dict[Folder, SplitName]:
    named = _split_names(folder)
    labelled = [child for child in named if _class_folders(child)]
    rivals = [child for child in folder.folders if child not in named and not _is_incidental(child)]
    if not labelled:
        return {}
    if len(named) > 1 or not rivals:
        return named
    # A class may be called `train`, beside `bus` and `car`, and have folders of its own.
    own = {inner.name for inner in _class_folders(labelled[0])}
    numbered = all(re.search(r"\d", name) for name in own)
    alike = numbered and not rivals[0].is_flat
    return named if len(rivals) == 1 and len(own) > 1 and not alike else {}


def _inside(split: Folder) -> Folder:
    """Archives repeat their own name, as in seg_train/seg_train, or add one such as train/images."""
    while len(split.folders) == 1 and not split.is_flat:
        inner = split.folders[0]
        if not (_is_container(inner.name) or inner.name == split.name or _is_unlabelled(inner.name)) and (
            inner.is_flat or len(inner.folders) < 2
        ):
            break
        split = inner
    return split


def _class_folders(split: Folder) -> list[Folder]:
    inner = _inside(split)
    found = [] if inner.is_flat else inner.folders
    return [] if all(_is_container(child.name) for child in found) else found


def _by_split(folder: Folder, splits: dict[Folder, SplitName], source: Source) -> Iterator[Class | Unused]:
    trained = {c.name for child, split in splits.items() if split == "train" for c in _class_folders(child)}
    for child in folder.folders:
        names = {inner.name for inner in _class_folders(child)}
        if child not in splits:
            yield Unused(child, "is outside the train, validation and test folders")
        # Some loaders need a class folder, so unlabelled images come inside one such as test/unknown.
        elif not names or (trained and len(names) == 1 and names.isdisjoint(trained)):
            yield Unused(child, f"has no label: {quoted(child.path)} is not divided into the classes")
        else:
            yield from _classes(_inside(child), splits[child], source)


def _wrapped(folder: Folder) -> Folder | None:
    """The one subfolder that is the whole dataset, with at most some documents or samples beside it."""
    inner = max(folder.folders, key=lambda child: (not _is_incidental(child), child.size), default=None)
    if inner is None or inner.is_flat:
        return None
    others = [other for other in folder.folders if other is not inner and not _is_incidental(other)]
    if not others:
        return inner
    whole = _splits(inner) or (len(_class_folders(inner)) > 1 and _is_container(inner.name))
    stray = (
        sum(other.size for other in others) <= min(_STRAY, inner.size // 4) and len(_class_folders(inner)) > 1
    )
    return inner if stray or (whole and all(other.is_flat for other in others)) else None


def _classes(folder: Folder, split: SplitName | None, source: Source) -> Iterator[Class | Unused]:
    classes = []
    for child in folder.folders:
        if reason := _why_no_class(child, folder):
            yield Unused(child, reason)
        else:
            classes.append(child)
    _require_class_names(folder, classes, source)
    for child in classes:
        # <class>/train/<image> is the other way round to lay out splits.
        inner = {} if split else _split_names(child)
        yield from (Class(part, child.name, name) for part, name in inner.items())
        yield Class(child, child.name, split)
        if split_of(child.name) == "test" and not split:
            source.warn(
                f"{quoted(child.path)} is read as a class. If its images have no labels, move it away."
            )


def _why_no_class(child: Folder, parent: Folder) -> str | None:
    if len(parent.children) < 3:
        return None
    if (
        not child.is_flat
        and sum(name in parent.children for name in child.children if name != child.name) > 1
    ):
        return f"is in {quoted(child.path)}, which repeats the class folders"
    tests = split_of(child.name) == "test" and re.search("set|data|im", plain(child.name))
    if tests or (_is_unlabelled(child.name) and len(words(child.name)) < 3):
        return f"has no label: {quoted(child.path)} is not a class"
    if _is_incidental(child) and child.size <= _STRAY:
        return f"is in {quoted(child.path)}, which is not a class"
    return None


def _require_class_names(parent: Folder, folders: list[Folder], source: Source) -> None:
    where = f"{source.name}/{parent.path}".rstrip("/")
    names = [folder.name for folder in folders]
    splits = _split_names(parent)
    level = len(parent.parts) + 1
    plain_names = [
        f for f in folders if f not in splits and not _is_container(f.name) and not _is_incidental(f)
    ]
    # `cat_images` and `dog_images` are classes, and `images_1` and `images_2` are not.
    stems = {re.sub(r"\d+", "", plain(folder.name)) for folder in folders if folder not in splits}
    divided = len(stems) > 1 and not splits and not {"images", "image"} & stems
    undivided = not any(map(_class_folders, folders))
    if folders and not plain_names and not divided and undivided and names != ["train"]:
        raise InputError(
            f"The folders of {where} ({listed(names)}) are not classes. Give the label file instead, or make "
            f"a folder for each class. Boxes and masks are the wrong task. If they are classes, set "
            f"labels.attribute to {level}, their depth."
        )
    shared = set.intersection(*(set(folder.children) for folder in folders)) if len(folders) > 1 else set()
    shared = {name for name in shared if not split_in(name)}
    unnumbered = not any(re.search(r"\d", name) for name in shared)
    if len(shared) > 1 and ((len(shared) > len(folders) and unnumbered) or not (plain_names or divided)):
        raise InputError(
            f"The classes of {where} could be {listed(names)}, or the folders inside each of those "
            f"({listed(sorted(shared))}). Set labels.attribute to their depth, {level} or {level + 1}, or "
            "give one of the outer folders instead."
        )
