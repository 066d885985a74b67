"""Reads labels from folders' names, telling classes from splits, wrappers and segmentation masks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.collecting import collect
from nestling.core.labels.fields import MASK_WORDS, names_masks, normalised, split_in, split_of, words_of
from nestling.core.labels.locating import IMAGE_SUFFIXES, looks_like_image
from nestling.core.labels.reading import LabelSource, PassedOver, RawRow, Reading, Skipped, listed, quoted
from nestling.core.settings.schema import NO_GROUP

Parts = tuple[str, ...]

GROUP_FOLDER = "folder"
MASK_REASON = "is the mask of a photo, or a second copy of one"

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

_MASK_MARKS = "masks?|gt|groundtruth|ground[ _-]truth|seg|segmentation|segmented|labels?|annotations?|trimap"
_MARKED = re.compile(
    rf"(?:(?:{_MASK_MARKS})[ _.-](?P<after>.+))|(?:(?P<before>.+?)[ _.-]?(?:{_MASK_MARKS})(?:[ _-]?\d+)?)"
)
_PHOTOS = {"image", "images", "img", "imgs", "photos", "jpegimages", "rgb"}


@dataclass(eq=False)
class ImageTree:
    """The images of a folder and its subfolders, in memory. Folders with no image inside are left out."""

    parts: Parts = ()
    images: list[str] = field(default_factory=list)
    children: dict[str, "ImageTree"] = field(default_factory=dict)
    size: int = 0
    """The images here and below."""

    @classmethod
    def of(cls, files: Iterable[Parts]) -> "ImageTree":
        root = cls()
        for parts in files:
            if looks_like_image(parts[-1]):
                folder = root
                folder.size += 1
                for name in parts[:-1]:
                    if name not in folder.children:
                        folder.children[name] = cls((*folder.parts, name))
                    folder = folder.children[name]
                    folder.size += 1
                folder.images.append(parts[-1])
        return root

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def folders(self) -> list["ImageTree"]:
        return list(self.children.values())

    @property
    def is_flat(self) -> bool:
        """Whether it holds images of its own, beyond a cover picture or two beside its folders."""
        return not self.children or (len(self.images) > 2 and 10 * len(self.images) >= self.size)

    def files(self) -> Iterator[Parts]:
        yield from ((*self.parts, name) for name in self.images)
        for child in self.children.values():
            yield from child.files()


@dataclass(frozen=True)
class ClassFolder:
    folder: ImageTree
    name: str
    split: SplitName | None = None


@dataclass(frozen=True)
class UnusedFolder:
    folder: ImageTree
    reason: str


def read_class_folders(root: Path, files: list[Parts], source: LabelSource) -> Reading:
    """Reads folders' names as classes. An example's `line` is its file's place in the sorted listing."""
    masks = set(find_masks(ImageTree.of(files)))
    tree = ImageTree.of(parts for parts in files if parts not in masks)
    places = {place.folder.parts: place for place in _classify_folders(tree, source)}
    if not any(isinstance(place, ClassFolder) for place in places.values()):
        raise InputError(
            f"{source.name} has no images in class folders. Arrange them as FOLDER/<class>/<image>, with "
            f"names that end like {', '.join(IMAGE_SUFFIXES[:4])}, or give a label file instead."
        )
    passed_over = []
    nested: dict[ClassFolder, tuple[str, str]] = {}

    def rows() -> Iterator[RawRow | Skipped]:
        for line, parts in enumerate(files, 1):
            path = "/".join(parts)
            place = next(
                (places[parts[:n]] for n in range(len(parts) - 1, 0, -1) if parts[:n] in places), None
            )
            if not looks_like_image(path):
                reason = "is not an image"
            elif parts in masks:
                reason = MASK_REASON
            elif isinstance(place, ClassFolder):
                source.count_row()
                inner = [name for name in parts[len(place.folder.parts) : -1] if not _is_wrapper(name, place)]
                if inner:
                    nested.setdefault(place, (inner[0], path))
                group = inner[0] if inner and source.settings.group_column == GROUP_FOLDER else ""
                yield RawRow(line, f"{root}/{path}", place.name, None, group, place.split or "")
                continue
            else:
                reason = place.reason if place else "is not in a class folder"
            passed_over.append(PassedOver(path, reason))
            yield Skipped(line, f"{quoted(path)} {reason}", harmless=True)
        if nested:
            _settle_inner_folders(*next(iter(nested.items())), source)

    return replace(collect(rows(), source, str(root)), passed_over=passed_over)


def _is_wrapper(name: str, place: ClassFolder) -> bool:
    return name == place.name or normalised(name) in _PHOTOS


def _settle_inner_folders(place: ClassFolder, inner: tuple[str, str], source: LabelSource) -> None:
    """Folders inside a class folder may be finer classes, or hold one object each, or mean nothing."""
    (name, path), level = inner, len(place.folder.parts)
    if source.settings.group_column == GROUP_FOLDER:
        source.note(GROUP_FOLDER, "group")
    elif not (source.settings.group or source.attribute or source.stored):
        raise source.question(
            f"{source.name} has folders inside its class folders, as in {quoted(path)}. If each holds one "
            f"object, set labels.group={GROUP_FOLDER}. If they are the classes, set labels.attribute to "
            f"{level + 1}. If they mean nothing, set labels.group=none.",
            group=GROUP_FOLDER if re.search(r"\d", name) else NO_GROUP,
        )


def _classify_folders(root: ImageTree, source: LabelSource) -> list[ClassFolder | UnusedFolder]:
    """Sorts subfolders into classes and unused ones. A number in `labels.attribute` is the classes' depth."""
    if source.attribute.isdecimal():
        source.use("attribute")
        return list(_at_level(root, int(source.attribute), None))
    found = list(_classify(root, source))
    # A set whose only labelled part is called `train` has not been split at all.
    if {place.split for place in found if isinstance(place, ClassFolder)} == {"train"}:
        return [
            ClassFolder(place.folder, place.name) if isinstance(place, ClassFolder) else place
            for place in found
        ]
    return found


def _at_level(folder: ImageTree, level: int, split: SplitName | None) -> Iterator[ClassFolder]:
    for child in folder.folders:
        if level <= 1:
            yield ClassFolder(child, child.name, split)
        else:
            yield from _at_level(child, level - 1, split_in(child.name) or split)


def _classify(folder: ImageTree, source: LabelSource) -> Iterator[ClassFolder | UnusedFolder]:
    if splits := _split_folders(folder):
        yield from _by_split(folder, splits, source)
    elif inner := _dataset_folder(folder):
        yield from _classify(inner, source)
        reason = f"is outside the dataset's folder, {quoted(inner.path)}"
        yield from (UnusedFolder(other, reason) for other in folder.folders if other is not inner)
    else:
        yield from _as_classes(folder, None, source)


def _is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(normalised(name)))


def _is_unlabelled(name: str) -> bool:
    return not _UNLABELLED.isdisjoint(words_of(name))


def _is_incidental(folder: ImageTree) -> bool:
    return _is_unlabelled(folder.name) or normalised(folder.name) in _DOCUMENTS


def _split_names(folder: ImageTree) -> dict[ImageTree, SplitName]:
    """The subfolders named as splits: `seg_train` beside `seg_test`, not `toy_train` beside `test_tube`."""

    def rest(name: str) -> tuple[str, ...]:
        return tuple(word for word in words_of(name) if not split_in(word) and word not in _UNLABELLED)

    named = {child: split for child in folder.folders if (split := split_in(child.name))}
    others = [*named, *(child for child in folder.folders if _is_unlabelled(child.name))]
    return {
        child: split
        for child, split in named.items()
        if split_of(child.name)
        or any(named.get(other) != split and rest(other.name) == rest(child.name) for other in others)
    }


def _split_folders(folder: ImageTree) -> dict[ImageTree, SplitName]:
    named = _split_names(folder)
    labelled = [child for child in named if _class_folders(child)]
    siblings = [child for child in folder.folders if child not in named and not _is_incidental(child)]
    if not labelled:
        return {}
    if len(named) > 1 or not siblings:
        return named
    # A class may be called `train`, beside `bus` and `car`, and have folders of its own.
    own = {inner.name for inner in _class_folders(labelled[0])}
    numbered = all(re.search(r"\d", name) for name in own)
    alike = numbered and not siblings[0].is_flat
    return named if len(siblings) == 1 and len(own) > 1 and not alike else {}


def _inside(split: ImageTree) -> ImageTree:
    """The folder under any wrappers that archives add, as in seg_train/seg_train or train/images."""
    while len(split.folders) == 1 and not split.is_flat:
        inner = split.folders[0]
        if not (_is_container(inner.name) or inner.name == split.name or _is_unlabelled(inner.name)) and (
            inner.is_flat or len(inner.folders) < 2
        ):
            break
        split = inner
    return split


def _class_folders(split: ImageTree) -> list[ImageTree]:
    inner = _inside(split)
    found = [] if inner.is_flat else inner.folders
    return [] if all(_is_container(child.name) for child in found) else found


def _by_split(
    folder: ImageTree, splits: dict[ImageTree, SplitName], source: LabelSource
) -> Iterator[ClassFolder | UnusedFolder]:
    trained = {c.name for child, split in splits.items() if split == "train" for c in _class_folders(child)}
    for child in folder.folders:
        names = {inner.name for inner in _class_folders(child)}
        if child not in splits:
            yield UnusedFolder(child, "is outside the train, validation and test folders")
        # Some loaders need a class folder, so unlabelled images come inside one such as test/unknown.
        elif not names or (trained and len(names) == 1 and names.isdisjoint(trained)):
            yield UnusedFolder(child, f"has no label: {quoted(child.path)} is not divided into the classes")
        else:
            yield from _as_classes(_inside(child), splits[child], source)


def _dataset_folder(folder: ImageTree) -> ImageTree | None:
    """The one subfolder that is the whole dataset, with at most some documents or samples beside it."""
    inner = max(folder.folders, key=lambda child: (not _is_incidental(child), child.size), default=None)
    if inner is None or inner.is_flat:
        return None
    others = [other for other in folder.folders if other is not inner and not _is_incidental(other)]
    if not others:
        return inner
    whole = _split_folders(inner) or (len(_class_folders(inner)) > 1 and _is_container(inner.name))
    stray = (
        sum(other.size for other in others) <= min(_STRAY, inner.size // 4) and len(_class_folders(inner)) > 1
    )
    return inner if stray or (whole and all(other.is_flat for other in others)) else None


def _as_classes(
    folder: ImageTree, split: SplitName | None, source: LabelSource
) -> Iterator[ClassFolder | UnusedFolder]:
    classes = []
    for child in folder.folders:
        if reason := _why_no_class(child, folder):
            yield UnusedFolder(child, reason)
        else:
            classes.append(child)
    _require_class_names(folder, classes, source)
    for child in classes:
        # <class>/train/<image> is the other way round to lay out splits.
        inner = {} if split else _split_names(child)
        yield from (ClassFolder(part, child.name, name) for part, name in inner.items())
        yield ClassFolder(child, child.name, split)
        if split_of(child.name) == "test" and not (split or source.stored):
            raise source.question(
                f"{quoted(child.path)} lies among the class folders of {source.name}. If it is a class, set "
                f"labels.attribute to {len(child.parts)}, its depth. If it is not, name it in labels.ignore.",
                ignore=child.path,
            )


def _why_no_class(child: ImageTree, parent: ImageTree) -> str | None:
    if len(parent.children) < 3:
        return None
    if (
        not child.is_flat
        and sum(name in parent.children for name in child.children if name != child.name) > 1
    ):
        return f"is in {quoted(child.path)}, which repeats the class folders"
    tests = split_of(child.name) == "test" and re.search("set|data|im", normalised(child.name))
    if tests or (_is_unlabelled(child.name) and len(words_of(child.name)) < 3):
        return f"has no label: {quoted(child.path)} is not a class"
    if _is_incidental(child) and child.size <= _STRAY:
        return f"is in {quoted(child.path)}, which is not a class"
    return None


def _require_class_names(parent: ImageTree, folders: list[ImageTree], source: LabelSource) -> None:
    where = f"{source.name}/{parent.path}".rstrip("/")
    names = [folder.name for folder in folders]
    splits = _split_names(parent)
    level = len(parent.parts) + 1
    plain_names = [
        f for f in folders if f not in splits and not _is_container(f.name) and not _is_incidental(f)
    ]
    # `cat_images` and `dog_images` are classes, and `images_1` and `images_2` are not.
    stems = {re.sub(r"\d+", "", normalised(folder.name)) for folder in folders if folder not in splits}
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
        raise source.question(
            f"The classes of {where} could be {listed(names)}, or the folders inside each of those "
            f"({listed(sorted(shared))}). Set labels.attribute to their depth, {level} or {level + 1}, or "
            "give one of the outer folders instead.",
            attribute=str(level + 1),
        )


def find_masks(folder: ImageTree) -> Iterator[Parts]:
    """The segmentation masks in a tree. Each has a photo in its own folder, or in one beside or above it.

    A name alone never marks a mask, as a mask is also something that people wear.
    """
    yield from ((*folder.parts, name) for name in _beside_photos(folder.images))
    for child in folder.folders:
        yield from child.files() if _holds_masks(child, folder) else find_masks(child)


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def _unmarked(stem: str) -> str | None:
    """The photo's name in `001_mask` or `gt-001`."""
    found = _MARKED.fullmatch(stem)
    return found and (found["after"] or found["before"])


def _beside_photos(images: list[str]) -> set[str]:
    stems = set(map(_stem, images))
    # Some sets mark the photo as well: 001_sat.jpg and 001_mask.png.
    stems |= {re.sub(r"[ _.-](image|img|photo|rgb|sat)$", "", stem) for stem in stems}
    masks = {name for name in images if _unmarked(_stem(name)) in stems}
    jpegs = {_stem(name) for name in images if name.lower().endswith((".jpg", ".jpeg"))}
    twins = {name for name in images if name.lower().endswith(".png") and _stem(name) in jpegs}
    pngs = sum(name.lower().endswith(".png") for name in images)
    return (
        masks | twins if len(twins) > 1 and len(twins) >= 0.9 * max(pngs - len(masks), len(jpegs)) else masks
    )


def _holds_masks(folder: ImageTree, parent: ImageTree) -> bool:
    if not names_masks(folder.name):
        return False
    others = [other for other in parent.folders if not names_masks(other.name)]
    photos = [_stems(other.files()) for other in others] + [set(map(_stem, parent.images))]
    everywhere = set().union(*photos)
    stems = _stems(folder.files())
    marked = sum(_unmarked(stem) in everywhere for stem in stems)
    if 2 * (marked + len(stems & everywhere)) < len(stems):
        return False
    if normalised(folder.name) in MASK_WORDS or words_of(folder.name)[-1] in MASK_WORDS:
        return True
    if any(normalised(other.name) in _PHOTOS for other in others) or not others:
        return True
    if any(name in parent.children for name in folder.children):
        return True
    # Classes often number their photos alike, and then every pair of them shares names.
    unique = sum(map(len, photos)) == len(everywhere)
    lossless = not any(parts[-1].lower().endswith((".jpg", ".jpeg")) for parts in folder.files())
    return unique and len(others) > 1 and (lossless or 2 * marked >= len(stems))


def _stems(files: Iterable[Parts]) -> set[str]:
    return {_stem(parts[-1]) for parts in files}
