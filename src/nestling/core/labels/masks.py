"""Tells segmentation masks from photos. A name alone never does, as `mask` is also something people wear."""

import re
from collections.abc import Iterable, Iterator

from nestling.core.labels.fields import plain, words
from nestling.core.labels.tree import Folder, Parts

_MARKS = "masks?|gt|groundtruth|ground[ _-]truth|seg|segmentation|segmented|labels?|annotations?|trimap"
_MARKED = re.compile(
    rf"(?:(?:{_MARKS})[ _.-](?P<after>.+))|(?:(?P<before>.+?)[ _.-]?(?:{_MARKS})(?:[ _-]?\d+)?)"
)
_ONLY_MASKS = {"gt", "gts", "groundtruth", "segmentation", "segmentations", "annotations", "trimaps"}
_PERHAPS_MASKS = {"mask", "masks", "seg", "segs", "label", "labels", "annotation"}
_PHOTOS = {"image", "images", "img", "imgs", "photos", "jpegimages", "rgb"}


def names_masks(folder: str) -> bool:
    last = words(folder)[-1:]
    return any(name in _ONLY_MASKS or name in _PERHAPS_MASKS for name in (plain(folder), *last))


def find_masks(folder: Folder) -> Iterator[Parts]:
    """Each mask has a photo: in its own folder, or in one beside or above it."""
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


def _holds_masks(folder: Folder, parent: Folder) -> bool:
    if not names_masks(folder.name):
        return False
    others = [other for other in parent.folders if not names_masks(other.name)]
    photos = [_stems(other.files()) for other in others] + [set(map(_stem, parent.images))]
    everywhere = set().union(*photos)
    stems = _stems(folder.files())
    marked = sum(_unmarked(stem) in everywhere for stem in stems)
    if 2 * (marked + len(stems & everywhere)) < len(stems):
        return False
    if plain(folder.name) in _ONLY_MASKS or words(folder.name)[-1] in _ONLY_MASKS:
        return True
    if any(plain(other.name) in _PHOTOS for other in others) or not others:
        return True
    if any(name in parent.children for name in folder.children):
        return True
    # Classes often number their photos alike, and then every pair of them shares names.
    unique = sum(map(len, photos)) == len(everywhere)
    lossless = not any(parts[-1].lower().endswith((".jpg", ".jpeg")) for parts in folder.files())
    return unique and len(others) > 1 and (lossless or 2 * marked >= len(stems))


def _stems(files: Iterable[Parts]) -> set[str]:
    return {_stem(parts[-1]) for parts in files}
