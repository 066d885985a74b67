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
_UNLABELLED = re.compile("pred(ict(ions?)?)?|inference|unlabell?ed|unsorted")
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
class Place:
    """What a folder's images are: those of a class, or else passed over for a reason."""

    folder: ImageTree
    label: str = ""
    split: SplitName | None = None
    reason: str = ""


def read_class_folders(root: Path, files: list[Parts], source: LabelSource) -> Reading:
    """Reads folders' names as classes. An example's `line` is its file's place in the sorted listing."""
    masks = set(find_masks(ImageTree.of(files)))
    tree = ImageTree.of(parts for parts in files if parts not in masks)
    if source.attribute.isdecimal():  # The classes' depth.
        source.use("attribute")
        found = list(_at_level(tree, int(source.attribute), None))
    else:
        found = list(_classify(tree, source))
        # A set whose only labelled part is called `train` has not been split at all.
        if {place.split for place in found if place.label} == {"train"}:
            found = [replace(place, split=None) for place in found]
    if not any(place.label for place in found):
        raise InputError(
            f"{source.name} has no images in class folders. Arrange them as FOLDER/<class>/<image>, with "
            f"names that end like {', '.join(IMAGE_SUFFIXES[:4])}, or give a label file instead."
        )
    places = {place.folder.parts: place for place in [Place(tree, reason="is not in a class folder"), *found]}
    passed_over = []

    def rows() -> Iterator[RawRow | Skipped]:
        for line, parts in enumerate(files, 1):
            path = "/".join(parts)
            place = next(places[parts[:n]] for n in reversed(range(len(parts))) if parts[:n] in places)
            reason = MASK_REASON if parts in masks else place.reason
            if reason := reason if looks_like_image(path) else "is not an image":
                passed_over.append(PassedOver(path, reason))
                yield Skipped(line, f"{quoted(path)} {reason}", harmless=True)
            else:
                source.count_row()
                group = _inner_group(parts, place, source)
                yield RawRow(line, f"{root}/{path}", place.label, None, group, place.split or "")

    return replace(collect(rows(), source, str(root)), passed_over=passed_over)


def _inner_group(parts: Parts, place: Place, source: LabelSource) -> str:
    """An image's group. Folders inside a class may be finer classes, or hold one object each, or neither."""
    level = len(place.folder.parts)
    inner = [name for name in parts[level:-1] if name != place.label and normalised(name) not in _PHOTOS]
    if inner and source.settings.group_column == GROUP_FOLDER:
        source.note(GROUP_FOLDER, "group")
        return inner[0]
    if inner and not (source.settings.group or source.attribute or source.stored):
        raise source.question(
            f"{source.name} has folders inside its class folders, as in {quoted('/'.join(parts))}. If each "
            f"holds one object, set labels.group={GROUP_FOLDER}. If they are the classes, set "
            f"labels.attribute to {level + 1}. If they mean nothing, set labels.group=none.",
            group=GROUP_FOLDER if re.search(r"\d", inner[0]) else NO_GROUP,
        )
    return ""


def _at_level(folder: ImageTree, level: int, split: SplitName | None) -> Iterator[Place]:
    for child in folder.folders:
        if level <= 1:
            yield Place(child, child.name, split)
        else:
            yield from _at_level(child, level - 1, split_in(child.name) or split)


def _classify(folder: ImageTree, source: LabelSource) -> Iterator[Place]:
    if splits := _split_folders(folder):
        yield from _by_split(folder, splits, source)
    elif inner := _dataset_folder(folder):
        yield from _classify(inner, source)
        reason = f"is outside the dataset's folder, {quoted(inner.path)}"
        yield from (Place(other, reason=reason) for other in folder.folders if other is not inner)
    else:
        yield from _as_classes(folder, None, source)


def _is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(normalised(name)))


def _is_unlabelled(name: str) -> bool:
    return any(map(_UNLABELLED.fullmatch, words_of(name)))


def _is_incidental(folder: ImageTree) -> bool:
    return _is_unlabelled(folder.name) or normalised(folder.name) in _DOCUMENTS


def _split_names(folder: ImageTree) -> dict[ImageTree, SplitName]:
    """The subfolders named as splits: `seg_train` beside `seg_test`, not `toy_train` beside `test_tube`."""

    def rest(name: str) -> tuple[str, ...]:
        return tuple(word for word in words_of(name) if not split_in(word) and not _is_unlabelled(word))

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


def _by_split(folder: ImageTree, splits: dict[ImageTree, SplitName], source: LabelSource) -> Iterator[Place]:
    trained = {c.name for child, split in splits.items() if split == "train" for c in _class_folders(child)}
    for child in folder.folders:
        names = {inner.name for inner in _class_folders(child)}
        if child not in splits:
            yield Place(child, reason="is outside the train, validation and test folders")
        # Some loaders need a class folder, so unlabelled images come inside one such as test/unknown.
        elif not names or (trained and len(names) == 1 and names.isdisjoint(trained)):
            yield Place(child, reason=f"has no label: {quoted(child.path)} is not divided into the classes")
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
    has_classes = len(_class_folders(inner)) > 1
    whole = _split_folders(inner) or (has_classes and _is_container(inner.name))
    stray = has_classes and sum(other.size for other in others) <= min(_STRAY, inner.size // 4)
    return inner if stray or (whole and all(other.is_flat for other in others)) else None


def _as_classes(folder: ImageTree, split: SplitName | None, source: LabelSource) -> Iterator[Place]:
    reasons = {child: _why_no_class(child, folder) for child in folder.folders}
    yield from (Place(child, reason=reason) for child, reason in reasons.items() if reason)
    classes = [child for child, reason in reasons.items() if not reason]
    _require_class_names(folder, classes, source)
    for child in classes:
        # <class>/train/<image> is the other way round to lay out splits.
        inner = {} if split else _split_names(child)
        yield from (Place(part, child.name, name) for part, name in inner.items())
        yield Place(child, child.name, split)
        if split_of(child.name) == "test" and not (split or source.stored):
            raise source.question(
                f"{quoted(child.path)} lies among the class folders of {source.name}. If it is a class, set "
                f"labels.attribute to {len(child.parts)}, its depth. If it is not, name it in labels.ignore.",
                ignore=child.path,
            )


def _why_no_class(child: ImageTree, parent: ImageTree) -> str | None:
    if len(parent.children) < 3:
        return None
    if not child.is_flat and len((child.children.keys() - {child.name}) & parent.children.keys()) > 1:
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
    plain = any(not (f in splits or _is_container(f.name) or _is_incidental(f)) for f in folders)
    # `cat_images` and `dog_images` are classes, and `images_1` and `images_2` are not.
    stems = {re.sub(r"\d+", "", normalised(folder.name)) for folder in folders if folder not in splits}
    divided = len(stems) > 1 and not splits and not {"images", "image"} & stems
    undivided = not any(map(_class_folders, folders))
    if folders and not plain and not divided and undivided and names != ["train"]:
        raise InputError(
            f"The folders of {where} ({listed(names)}) are not classes. Give the label file instead, or make "
            f"a folder for each class. Boxes and masks are the wrong task. If they are classes, set "
            f"labels.attribute to {level}, their depth."
        )
    shared = set.intersection(*(set(folder.children) for folder in folders)) if len(folders) > 1 else set()
    shared = {name for name in shared if not split_in(name)}
    unnumbered = not any(re.search(r"\d", name) for name in shared)
    if len(shared) > 1 and ((len(shared) > len(folders) and unnumbered) or not (plain or divided)):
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
    paired = len(twins) >= max(2, 0.9 * (pngs - len(masks)), 0.9 * len(jpegs))
    return masks | twins if paired else masks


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
