"""What a column or JSON key holds, judged by its name: the image, the labels, a group or a split."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from nestling.core.dataset.splits import SplitName
from nestling.core.labels.reading import LabelSource, RawRow
from nestling.core.settings.schema import NO_GROUP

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

_SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "validation"),
    # Sets that spell `evaluation` out have it beside `training` and `validation`.
    **dict.fromkeys(("test", "testing", "tst", "evaluation", "holdout", "heldout"), "test"),
}
_SPLIT_FILLERS = (
    *("set", "sets", "dataset", "data", "split", "image", "images", "img", "imgs", "list"),
    *("public", "private", "is", "in", "for"),
)
_SPLIT_SPELLINGS = {
    word + filler: split for word, split in _SPLIT_WORDS.items() for filler in ("", *_SPLIT_FILLERS[:9])
}
_PARTITION_WORDS = {"split", "splits", "partition", "subset", "fold", "kfold"}
# A column with one of these names is a split only if its cells say so too.
_SPLIT_COLUMN_WORDS = _PARTITION_WORDS | {"set", "dataset", "datasets", "usage"}
_SPLIT_COLUMN = re.compile("(ml)?use|phase|stage|mode|purpose|train(val|or)?test")

_GROUP_WORDS = (
    "patient|subject|person|participant|case|study|lesion|slide|specimen|individual|group|plot|"
    "lot|batch|tile|wafer|serial|board|panel|video|clip|sequence|session"
)
_ID_WORDS = ("id", "ids", "uid", "uuid", "no", "nr", "num", "number", "code", "key", "name")
_GROUP_NAME = re.compile(f"{_GROUP_WORDS}|.*({_GROUP_WORDS})({'|'.join(_ID_WORDS)})")
_NOT_GROUPS = {"annotator", "annotation", "worker", "labeler", "labeller", "job", "project", "license"}
LABEL_WORDS = {"label", "labels", "class", "category", "tags", "target", "truth", "diagnosis", "species"}
# A column with one of these words tells how, when, where or by whom an image was made.
_HARMLESS_WORDS = _NOT_GROUPS | {
    *("width", "height", "size", "filesize", "bytes", "resolution", "format", "extension", "channels"),
    *("url", "thumbnail", "brightness", "temperature"),
    *("date", "time", "datetime", "timestamp", "taken", "created", "updated", "year", "month", "hour"),
    *("camera", "device", "scanner", "lens", "exposure", "iso", "flash", "site", "supplier", "age", "sex"),
    *("author", "photographer", "credit", "licence", "reviewer", "note", "notes", "comment", "comments"),
    *("gender", "latitude", "longitude", "lat", "lon", "score", "confidence", "reason"),
}
_HARMLESS_LAST = {"w", "h", "x", "y", "day", "source", "by", "mask"}
_STAMP = re.compile(r"\d{1,4}([-/.:])(\d\d?|[A-Za-z]{3})\1\d{1,4}([T ].*)?|\d\d?:\d\d|[\da-f]{32,128}")
_MEASURE = re.compile(r"-?\d*[.,]\d+|\d+ ?(x ?\d+|[kKmM]i?B)")

MASK_WORDS = {"gt", "gts", "groundtruth", "segmentation", "segmentations", "annotations", "trimaps"}
_PERHAPS_MASKS = {"mask", "masks", "seg", "segs", "label", "labels", "annotation"}


@lru_cache(maxsize=256)
def normalised(name: str) -> str:
    """A name without case, spacing or punctuation, so `Image Path` and `imagePath` are equal."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_known_field(name: str) -> bool:
    return normalised(name) in IMAGE_NAMES or normalised(name) in IMAGE_IDS or names_a_label(name)


def names_a_label(name: str) -> bool:
    return any(normalised(name) in names for names in (_LABEL_NAMES, _LABEL_NUMBERS, _TAG_NAMES))


def is_bookkeeping(name: str) -> bool:
    return normalised(name) in _BOOKKEEPING or normalised(name) in IMAGE_NAMES


@lru_cache(maxsize=256)
def words_of(name: str) -> tuple[str, ...]:
    """A name's words. `Tile ID`, `tile_id` and `tileId` give the same two, and `val2017` two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def label_candidates(names: Iterable[str]) -> list[str]:
    """The names that could hold the class. More than one is an ambiguity that only the user can settle."""
    others = [name for name in names if not is_bookkeeping(name)]
    return (
        [name for name in others if normalised(name) in _LABEL_NAMES]
        or [name for name in others if normalised(name) in _LABEL_NUMBERS]
        or [name for name in others if normalised(name) in _TAG_NAMES]
        or others
    )


def matching_names(attribute: str, names: Iterable[str]) -> list[str]:
    """The names that `labels.attribute` means: the exact one, or else those in another letter case."""
    wanted = attribute.strip()
    alike = [name for name in names if name.strip().casefold() == wanted.casefold()]
    return [name for name in alike if name == wanted] or alike


def require_no_shapes(names: Iterable[str], line: int, source: LabelSource) -> None:
    """Refuses a file that has a field of a detection or segmentation task."""
    for name in names:
        if shape := _SHAPES.get(normalised(name)):
            raise source.wrong_task(line, f"{name.strip()!r} holds {shape}")


@lru_cache(maxsize=2048)
def whole_number(text: str) -> str:
    """`2.0`, `2,00` and `2.000e+00`, as spreadsheets and NumPy write it, are `2`. Other text is kept."""
    found = re.fullmatch(r"(-?\d+)([.,]0{1,2}|\.0+)?([eE]\+?0+)?", unicodedata.normalize("NFKC", text))
    return found[1] if found else text


def as_flag(text: str) -> bool | None:
    """A yes or a no, as people and programs write them. Anything else is None."""
    return _FLAGS.get(whole_number(text).casefold())


def is_confirmed(human_annotated: object) -> bool:
    """A blank says nothing against a label. Any word but a yes does."""
    return as_flag(as_text(human_annotated).strip() or "yes") is True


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


@lru_cache(maxsize=256)
def split_of(text: str) -> SplitName | None:
    """The split that the text says, and nothing else: `Val.`, `training_set`, `PublicTest`, `val2017`."""
    rest = [word for word in words_of(text) if word not in _SPLIT_FILLERS and not word.isdigit()]
    return _SPLIT_SPELLINGS.get("".join(rest))


def split_in(name: str) -> SplitName | None:
    """The one split that a name mentions. `seg_train` does, but so does `bullet_train`."""
    found = {_SPLIT_SPELLINGS[word] for word in words_of(name) if word in _SPLIT_SPELLINGS}
    return split_of(name) or (found.pop() if len(found) == 1 else None)


def names_a_split_column(name: str) -> bool:
    return bool(_SPLIT_COLUMN.fullmatch(normalised(name)) or _SPLIT_COLUMN_WORDS.intersection(words_of(name)))


def split_of_path(path: str, *, exact: bool = False) -> SplitName | None:
    """The split that a file's name mentions, or else its nearest folder's."""
    *folders, name = path.split("/")
    found = map(split_of if exact else split_in, [name.rpartition(".")[0], *reversed(folders)])
    return next(filter(None, found), None)


@dataclass
class FieldRoles:
    """The names of the fields that play each part."""

    group: str = ""
    split: str = ""
    confirmed: str = ""
    flags: dict[str, SplitName] = field(default_factory=dict)
    """Fields such as `is_valid`, with the split that each marks."""

    def __contains__(self, name: str) -> bool:
        return bool(name) and (name in (self.group, self.split, self.confirmed) or name in self.flags)

    def note(self, source: LabelSource) -> None:
        for name in filter(None, (self.split, *self.flags)):
            source.note(name, "split")
        if self.group:
            source.note(self.group, "group")
        if self.confirmed:
            source.note(self.confirmed, "confirmed")


def find_roles(columns: Mapping[str, Sequence[str]], source: LabelSource, *, labelled: bool) -> FieldRoles:
    """Finds the group, split and confirmation fields, given some filled cells of each field.

    `labelled` says that the class is known to be elsewhere.
    """
    roles = FieldRoles()
    if wanted := source.settings.group_column:
        roles.group = next(iter(matching_names(wanted, columns)), "")
    columns = {name: cells for name, cells in columns.items() if not is_spoken_for(name, source)}
    for name, cells in columns.items():
        if name == roles.group or names_a_label(name):
            continue
        if normalised(name) == "group" and not roles.group and source.settings.group.strip() != NO_GROUP:
            roles.group = name
        elif normalised(name) == "humanannotated":
            roles.confirmed = name
        elif normalised(name) in ("split", "mluse") or (not roles.split and _holds_splits(name, cells)):
            roles.split = name
    if not roles.split:
        roles.flags = _split_flags({n: c for n, c in columns.items() if n not in roles}, labelled=labelled)
    return roles


def is_spoken_for(name: str, source: LabelSource) -> bool:
    """Whether a setting ignores this column or chooses rows by it, so that it plays no other part."""
    tested = (column for key in ("where", "test") for column, _, _ in source.settings.conditions(key))
    return source.names("ignore", name) or any(matching_names(column, [name]) for column in tested)


def are_stamps(cells: Sequence[str]) -> bool:
    """Whether most of the cells are dates, times or checksums."""
    return 2 * sum(bool(_STAMP.fullmatch(cell)) for cell in cells[:50]) > len(cells[:50])


def is_harmless(name: str, cells: Sequence[str] = ()) -> bool:
    """Whether a column holds such things as a size, a date or a camera."""
    words = [word for word in words_of(name) if not word.isdigit()] or [""]
    # `site_visit_id` is about the visit, and `reviewer_label` about the label.
    if words[-1] in _ID_WORDS or words[-1] in LABEL_WORDS:
        return words[-1] in _ID_WORDS and not _HARMLESS_WORDS.isdisjoint(words[-2:])
    measures = sum(bool(_MEASURE.fullmatch(whole_number(cell))) for cell in cells[:50])
    by_name = not _HARMLESS_WORDS.isdisjoint(words) or words[-1] in _HARMLESS_LAST
    return (by_name or are_stamps(cells) or 2 * measures > len(cells[:50])) and not names_a_group(name)


def names_a_group(name: str) -> bool:
    """Whether a field names the object in each image, as `Tile ID` does and `patient_age` does not."""
    return bool(_GROUP_NAME.fullmatch(normalised(name)))


def is_id(name: str) -> bool:
    *rest, last = words_of(name) or ("",)
    return last in ("id", "uid", "uuid") and _NOT_GROUPS.isdisjoint(rest) and not names_a_label(name)


def _holds_splits(name: str, cells: Sequence[str]) -> bool:
    return names_a_split_column(name) and 2 * sum(split_of(cell) is not None for cell in cells) > len(cells)


def _split_flags(columns: Mapping[str, Sequence[str]], *, labelled: bool) -> dict[str, SplitName]:
    flags = [name for name, cells in columns.items() if cells and None not in map(as_flag, cells)]
    marking = {name: split for name in flags if (split := split_of(name))}
    # Where the other columns are called `bus` or `is_bus`, one called `train` or `is_train` is a tag too.
    asks = {name: words_of(name)[:1] == ("is",) for name in flags}
    if labelled or len(marking) == len(flags):
        return marking
    if any(asks[name] for name in flags if name not in marking):
        return {}
    return {name: split for name, split in marking.items() if asks[name]}


def fill_record(
    row: RawRow, others: Mapping[str, str], source: LabelSource, *, labelled: bool = True
) -> None:
    """Fills in a row from a record's other keys, which may differ from every other record's."""
    if others:
        source.require_few_columns(row.line, len(others))
        columns = {name: [cell] if cell else [] for name, cell in others.items()}
        roles = find_roles(columns, source, labelled=labelled)
        roles.note(source)
        fill_row(row, roles, others, source)


def fill_row(row: RawRow, roles: FieldRoles, others: Mapping[str, str], source: LabelSource) -> None:
    """Gives a row its group, its split, its confirmation and its other cells."""
    row.group = others[roles.group] if roles.group else ""
    row.split = others[roles.split] if roles.split else _flagged_split(roles.flags, others)
    row.confirmed = not roles.confirmed or is_confirmed(others[roles.confirmed])
    named = roles.group if normalised(roles.group) != "group" else None  # Such as `patient`.
    row.columns = {name: cell for name, cell in others.items() if name not in roles or name == named}
    for name in [name for name in others if name not in source.columns]:
        source.note(name, "ignored")


def names_a_partition(name: str) -> bool:
    return not _PARTITION_WORDS.isdisjoint(words_of(name))


def _flagged_split(flags: Mapping[str, SplitName], others: Mapping[str, str]) -> str:
    if not flags or not any(others[name] for name in flags):
        return ""
    unmarked = "train" if "train" not in flags.values() else "" if "test" in flags.values() else "test"
    return next((split for name, split in flags.items() if as_flag(others[name])), unmarked)


def names_masks(folder: str) -> bool:
    last = words_of(folder)[-1:]
    return any(name in MASK_WORDS or name in _PERHAPS_MASKS for name in (normalised(folder), *last))
