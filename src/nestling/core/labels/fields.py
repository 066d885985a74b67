"""What the name of a column or a JSON key says about its content."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Where a file has several, the one that says most about the image's place comes first.
IMAGE_NAMES = (
    *("sourceref", "s3uri", "imageuri", "uri", "s3path", "imagepath", "filepath", "imagelocalpath", "path"),
    *("imagegcsuri", "filepaths", "imgpath", "image", "img", "imagefile", "file", "filename", "fname"),
    *("imagefilename", "filenames", "imagename", "imgname", "photo", "picture", "imageurl", "url"),
)
# Competitions name each image by its file's name, less the folder and the ending.
IMAGE_IDS = ("imageid", "imgid", "fileid", "photoid", "isicid", "idcode", "id")
_LABEL_NAMES = {"label", "labels", "class", "classname", "labelname", "category", "choice", "target"}
_TAG_NAMES = {"tags", "tag", "classes", "categories", "choices", "targets", "classnames", "findinglabels"}
_LABEL_NUMBERS = {"labelid", "classid", "categoryid", "labelindex", "classindex"}
_BOOKKEEPING = {
    *("", "id", "index", "idx", "row", "unnamed0", "imageid", "width", "height", "confidence", "score"),
    *("group", "split", "humanannotated", "note", "notes", "comment", "comments", "date", "timestamp"),
    *("annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "remarks"),
}
_SHAPES = {
    **dict.fromkeys(("xmin", "xmax", "x1", "bbox", "bboxx", "boxes", "xcenter"), "bounding boxes"),
    **dict.fromkeys(("mask", "maskpath", "maskref", "segmentation", "encodedpixels"), "masks"),
}
_FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "-1", "false", "f", "no", "n"), False),
}


@lru_cache(maxsize=256)
def plain(name: str) -> str:
    """`Image Path`, `image_path` and `imagePath` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_known(name: str) -> bool:
    return plain(name) in IMAGE_NAMES or plain(name) in IMAGE_IDS or names_a_label(name)


def names_a_label(name: str) -> bool:
    return any(plain(name) in names for names in (_LABEL_NAMES, _LABEL_NUMBERS, _TAG_NAMES))


def is_bookkeeping(name: str) -> bool:
    return plain(name) in _BOOKKEEPING or plain(name) in IMAGE_NAMES


@lru_cache(maxsize=256)
def words(name: str) -> tuple[str, ...]:
    """`Tile ID`, `tile_id` and `tileId` have the same two words, and `val2017` has two as well."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def label_candidates(names: Iterable[str]) -> list[str]:
    """The names that could hold the class. More than one is an ambiguity that only the user can settle."""
    others = [name for name in names if not is_bookkeeping(name)]
    return (
        [name for name in others if plain(name) in _LABEL_NAMES]
        or [name for name in others if plain(name) in _LABEL_NUMBERS]
        or [name for name in others if plain(name) in _TAG_NAMES]
        or others
    )


def matching(attribute: str, names: Iterable[str]) -> list[str]:
    """The names that `labels.attribute` means: the exact one, or else those in another letter case."""
    wanted = attribute.strip()
    alike = [name for name in names if name.strip().casefold() == wanted.casefold()]
    return [name for name in alike if name == wanted] or alike


def shapes_in(names: Iterable[str]) -> str | None:
    """Says which field belongs to a detection or segmentation task, if one does."""
    for name in names:
        if shape := _SHAPES.get(plain(name)):
            return f"{name.strip()!r} holds {shape}"
    return None


@lru_cache(maxsize=2048)
def whole_number(text: str) -> str:
    """`2.0`, `2,00` and `2.000e+00`, as spreadsheets and NumPy write it, are `2`. Other text is kept."""
    found = re.fullmatch(r"(-?\d+)([.,]0{1,2}|\.0+)?([eE]\+?0+)?", unicodedata.normalize("NFKC", text))
    return found[1] if found else text


def as_flag(text: str) -> bool | None:
    """A yes or a no, as people and programs write them. Anything else is None."""
    return _FLAGS.get(whole_number(text).casefold())


def is_confirmed(human_annotated: object) -> bool:
    return str(human_annotated).strip().casefold() not in ("no", "false", "0")


def as_text(value: object) -> str:
    """A JSON scalar as a name, so that 3, 3.0 and "3" are one class. Anything else is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    # NaN, which pandas writes for a missing value, is the one number that differs from itself.
    return str(value) if isinstance(value, int | float) and value == value else ""
