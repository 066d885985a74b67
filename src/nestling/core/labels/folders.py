"""Reads a whole dataset on this machine: a folder or a zip file, with any label files in it."""

import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.class_folders import MASK_REASON, ImageTree, Parts, find_masks, read_class_folders
from nestling.core.labels.collecting import collect
from nestling.core.labels.fields import names_a_label, split_of_path
from nestling.core.labels.files import SUFFIXES, read_file
from nestling.core.labels.locating import FileStore, is_clutter, looks_like_image, walk
from nestling.core.labels.reading import (
    LIMITS,
    LabelSource,
    Limits,
    NoLabelsError,
    PassedOver,
    RawRow,
    Reading,
    Skipped,
    listed,
    quoted,
)
from nestling.core.settings.schema import LabelSettings

_NEVER_LABELS = re.compile(r"submission|^(readme|licen[cs]e|citation|requirements)", re.IGNORECASE)
_NAMES_A_SETTING = re.compile(r"labels\.(separator|task|group|images_root)")
# More than this in one folder describe an image each, as boxes and captions do.
_MOST_IN_A_FOLDER = 30
_MOST_TRIED = 1_000

# Photos hardly compress, and tables or blank masks some hundreds of times at most.
_MOST_COMPRESSION = 200
_ALWAYS_ALLOWED = 200 * 10**6
_TEXT_SUFFIXES = (*SUFFIXES, ".names")


@contextmanager
def open_path(
    path: Path,
    settings: LabelSettings,
    *,
    images: bool = True,
    s3: FileStore | None = None,
    limits: Limits = LIMITS,
) -> Iterator[Reading]:
    """Reads a label file, a folder or a zip file on this machine.

    A zip file's images last until the block ends. Without `images` they are never unpacked.
    """
    if path.is_dir():
        yield read_folder(path, limits=limits, settings=settings, s3=s3)
    elif path.suffix.lower() == ".zip" and path.is_file():
        with tempfile.TemporaryDirectory(prefix="nestling-") as temporary:
            folder = Path(temporary) / path.name
            folder.mkdir()
            _unpack(path, folder, limits, images=images)
            reading = read_folder(folder, limits=limits, settings=settings, s3=s3, name=str(path))
            yield reading if settings.images_root else _confined(reading, folder, path)
    else:
        yield read_file(path, settings, limits=limits, s3=s3)


def why_no_image_exists(reading: Reading) -> str | None:
    if len(reading.missing) < len(reading.examples):
        return None
    return (
        f"None of the {len(reading.missing):,} images exists, such as {reading.missing[0].uri}. "
        "Set labels.images_root to the folder or S3 prefix that holds them."
    )


def _confined(reading: Reading, folder: Path, path: Path) -> Reading:
    """Skips the examples outside a zip file, so that a download cannot have this machine's files uploaded."""
    inside = (f"{folder}/", "s3://")
    examples = [example for example in reading.examples if example.uri.startswith(inside)]
    if not examples:
        raise InputError(f"{path} lists only images outside itself. Set labels.images_root to their folder.")
    reason = "names a file outside the zip file"
    outside = [Skipped(e.line, reason) for e in reading.examples if not e.uri.startswith(inside)]
    return replace(
        reading,
        examples=examples,
        skipped=sorted(reading.skipped + outside, key=lambda row: row.line),
        missing=[example for example in reading.missing if example.uri.startswith(inside)],
    )


def read_folder(
    path: Path,
    *,
    limits: Limits = LIMITS,
    settings: LabelSettings | None = None,
    s3: FileStore | None = None,
    name: str = "",
) -> Reading:
    """Reads the label files in a folder, or else its class folders. Messages call the folder `name`."""
    source = LabelSource(name or str(path), settings or LabelSettings(), limits)
    try:
        files = list(islice(walk(path.absolute()), limits.files + 1))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check the path.") from None
    if len(files) > limits.files:
        raise InputError(f"{source.name} has more than {limits.files:,} files, which is the limit.")
    return _FolderReader(Path(os.path.normpath(path.absolute())), files, source, s3).read()


class _FolderReader:
    def __init__(self, root: Path, files: list[Parts], source: LabelSource, s3: FileStore | None) -> None:
        self._root, self._files, self._source, self._s3 = root, files, source, s3
        self._readings: dict[str, Reading] = {}
        self._refused: dict[str, InputError] = {}
        self._reasons: dict[str, str] = {}

    def read(self) -> Reading:
        for path in islice(self._candidates(), _MOST_TRIED):
            self._try(path)
        self._drop_class_maps()
        by_folders: Reading | InputError
        try:
            source = replace(self._source.with_settings(images_root=""), warnings=[])
            by_folders = read_class_folders(self._root, self._files, source)
        except InputError as error:
            by_folders = error
        usable = by_folders if isinstance(by_folders, Reading) and len(by_folders.classes) > 1 else None
        self._raise_what_must_be_settled(usable)
        if usable:
            self._drop_side_files(usable)
        if self._readings:
            return self._read_label_files()
        if isinstance(by_folders, InputError):
            raise InputError(" ".join([str(by_folders), *map(str, islice(self._refused.values(), 3))]))
        passed_over = [replace(p, reason=self._reasons.get(p.path, p.reason)) for p in by_folders.passed_over]
        warnings = [
            f"The classes are the folders' names, and {quoted(path)} is not used. {error}"
            for path, error in self._refused.items()
            if not isinstance(error, NoLabelsError)
        ]
        lists = [path for path in self._refused if split_of_path(path.rpartition("/")[2])]
        if lists and not by_folders.splits:
            warnings.append(
                f"The split in {listed(lists, 3)} is not kept. To keep it, make one table with the columns "
                "image, label and split."
            )
        return replace(by_folders, passed_over=passed_over, warnings=by_folders.warnings + warnings[:3])

    def _candidates(self) -> Iterator[str]:
        by_folder = defaultdict(list)
        for parts in self._files:
            if parts[-1].lower().endswith(SUFFIXES) and not _NEVER_LABELS.search(parts[-1]):
                by_folder[parts[:-1]].append("/".join(parts))
        for folder in sorted(by_folder, key=len):
            if len(by_folder[folder]) <= _MOST_IN_A_FOLDER:
                yield from by_folder[folder]

    def _read_file(self, path: str, settings: LabelSettings) -> Reading:
        limits = self._source.limits
        return read_file(self._root / path, settings, name=path, top=self._root, limits=limits, s3=self._s3)

    def _try(self, path: str) -> None:
        try:
            reading = self._read_file(path, self._source.settings)
        except InputError as error:
            self._refused[path] = error
            self._reasons[path] = f"gives no labels: {error}"
            return
        if len(reading.missing) < len(reading.examples):
            self._readings[path] = reading
        else:
            self._reasons[path] = "names no image that exists"
            self._refused[path] = NoLabelsError(
                f"None of the images of {path} exists, such as {reading.missing[0].uri}. "
                "Set labels.images_root to the folder that holds them."
            )

    def _drop_class_maps(self) -> None:
        """Drops maps of class names, as `categories.csv` with its ids can pass for a label file."""
        maps = {name for reading in self._readings.values() for name in reading.files[1:]}
        for path in [path for path in self._readings if path.rpartition("/")[2] in maps]:
            del self._readings[path]

    def _raise_what_must_be_settled(self, by_folders: Reading | None) -> None:
        """Raises the error of a file that needs only a setting or a repair, as its labels would be lost."""
        attribute = self._source.attribute
        for path, error in self._refused.items():
            if isinstance(error, NoLabelsError):
                continue
            if self._readings:
                matters = (
                    split_of_path(path) not in (None, *map(split_of_path, self._readings)) and not attribute
                )
            else:
                matters = bool(
                    not by_folders
                    or _NAMES_A_SETTING.search(str(error))
                    or (attribute and not attribute.isdecimal())
                )
            if matters:
                raise error

    def _drop_side_files(self, by_folders: Reading) -> None:
        """Drops the tables beside class folders that may list credits, or a model's few mistakes."""
        folders = {example.uri: example.label for example in by_folders.examples}
        for path, reading in list(self._readings.items()):
            named = self._source.attribute or not reading.attribute or names_a_label(reading.attribute)
            pairs = {(folders.get(example.uri), example.label) for example in reading.examples}
            agrees = len(pairs) == len(reading.classes) == len(dict(pairs))
            if not (named or agrees or "source-ref" in reading.columns):
                self._reasons[path] = "has no column of labels. To read one, set labels.attribute"
                del self._readings[path]
        listed = {example.uri for reading in self._readings.values() for example in reading.examples}
        if self._readings and 2 * len(listed) < len(folders):
            for path in self._readings:
                self._reasons[path] = "lists under half of the images. To read it, give it as the source"
            self._readings = {}

    def _read_label_files(self) -> Reading:
        readings = self._readings
        if len({reading.task for reading in readings.values()}) > 1:
            settings = self._source.with_settings(task="multi-label").settings
            readings = {path: self._read_file(path, settings) for path in readings}
        reading = _merge_readings(readings, self._source, self._root)
        used = {example.uri for example in reading.examples}
        read = {name.rpartition("/")[2] for name in reading.files if name not in readings}
        masks = set(find_masks(ImageTree.of(self._files)))
        passed_over = []
        for parts in self._files:
            path = "/".join(parts)
            if path in reading.files or parts[-1] in read or f"{self._root}/{path}" in used:
                continue
            if looks_like_image(path):
                reason = MASK_REASON if parts in masks else "has no label in the label file"
            elif path in readings:
                reason = "repeats another label file"
            elif "submission" in parts[-1].lower():
                reason = "is a competition's form for answers, whose labels are made up"
            else:
                reason = "is not an image or a label file"
            passed_over.append(PassedOver(path, self._reasons.get(path, reason)))
        return replace(reading, passed_over=passed_over)


def _merge_readings(readings: dict[str, Reading], source: LabelSource, root: Path) -> Reading:
    """Joins label files that are parts of one dataset, such as train.csv and test.csv.

    Their lines are numbered on from one file to the next, and each reason names its own file and line.
    """
    readings = _distinct(readings)
    splits = {path: split_of_path(path, exact=len(readings) == 1) for path in readings}
    by_split = None not in splits.values() and len(set(splits.values())) == len(splits)
    if len(readings) > 1 and not by_split and not _one_in_each_folder(readings):
        raise InputError(
            f"{source.name} holds several label files ({listed(readings)}). Give the right one as the source."
        )
    # A set whose only labelled part is called `train` has not been split at all.
    if set(splits.values()) <= {"train", None}:
        splits = dict.fromkeys(splits)
    parts = list(readings.values())
    if len(parts) == 1 and not any(splits.values()):
        return parts[0]
    whole = source.with_settings(task=parts[0].task)
    reading = collect(_merged_rows(readings, splits, whole), whole, str(root))
    absent = {example.uri for part in parts for example in part.missing}
    return replace(
        reading,
        warnings=list(dict.fromkeys(text for part in (*parts, reading) for text in part.warnings)),
        columns={name: role for part in parts for name, role in part.columns.items()},
        files=list(dict.fromkeys(name for part in parts for name in part.files)),
        missing=[example for example in reading.examples if example.uri in absent],
    )


def _distinct(readings: dict[str, Reading]) -> dict[str, Reading]:
    """Keeps one of the files that hold the same labels, as some sets come in two formats."""
    seen: dict[object, str] = {}
    for path, reading in readings.items():
        seen.setdefault(frozenset((e.uri, e.label, e.split, e.group) for e in reading.examples), path)
    return {path: readings[path] for path in seen.values()}


def _one_in_each_folder(readings: dict[str, Reading]) -> bool:
    refs = [example.uri for reading in readings.values() for example in reading.examples]
    return len({path.rpartition("/")[2] for path in readings}) == 1 and len(set(refs)) == len(refs)


def _merged_rows(
    readings: dict[str, Reading], splits: dict[str, SplitName | None], source: LabelSource
) -> Iterator[RawRow | Skipped]:
    before = 0
    for path, reading in readings.items():
        for e in reading.examples:
            source.count_row()
            split = e.split or splits[path] or ""
            raw = RawRow(
                before + e.line, e.uri, e.label, reading.attribute, e.group or "", split, e.confirmed
            )
            yield replace(raw, tags=e.tags, columns=e.columns)
        for row in reading.skipped:
            yield Skipped(before + row.line, f"{path} line {row.line}: {row.reason}")
        before += max(row.line for rows in (reading.examples, reading.skipped) for row in rows)


def _unpack(path: Path, folder: Path, limits: Limits, *, images: bool) -> None:
    """Unpacks a zip file, within the limits. Unneeded files are left empty, and links become files."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = _members(archive, path, limits)
            needed = {
                member
                for member in members.values()
                if member.filename.lower().endswith(_TEXT_SUFFIXES)
                or (images and looks_like_image(member.filename))
            }
            _require_room(path, folder, sum(member.file_size for member in needed))
            for parts, member in members.items():
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as file:
                    if member in needed:
                        # A member that holds more than it declares is cut off there, and fails its checksum.
                        with archive.open(member) as packed:
                            shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Download it again.") from None
    except (UnicodeDecodeError, NotImplementedError, OSError) as error:
        cause = "its names are not UTF-8" if isinstance(error, UnicodeDecodeError) else error
        raise InputError(
            f"{path} cannot be unpacked: {cause}. Unpack it yourself, and give the folder."
        ) from None


def _members(archive: zipfile.ZipFile, path: Path, limits: Limits) -> dict[tuple[str, ...], zipfile.ZipInfo]:
    if len(archive.infolist()) > limits.files:
        raise InputError(f"{path} has more than {limits.files:,} files, which is the limit.")
    size = sum(member.file_size for member in archive.infolist())
    if size > min(limits.unpacked_bytes, max(_ALWAYS_ALLOWED, _MOST_COMPRESSION * path.stat().st_size)):
        raise InputError(
            f"{path} unpacks to {size:,} bytes. The limits are {limits.unpacked_bytes:,} bytes, and "
            f"{_MOST_COMPRESSION} times its own size. If you trust it, unpack it and give the folder."
        )
    members: dict[tuple[str, ...], zipfile.ZipInfo] = {}
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if name.startswith("/") or ".." in parts:
            raise InputError(f"{path} holds {quoted(name)}, which leads out of it. Get a sound copy.")
        if member.flag_bits & 1:
            raise InputError(f"{path} has a password. Unpack it yourself, and give the folder.")
        if parts and not name.endswith("/") and not any(map(is_clutter, parts)):
            members[parts] = member
    return members


def _require_room(path: Path, folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{path} unpacks to {size:,} bytes, and {folder.parent} has {free:,} free. "
            "Make room, or set TMPDIR to a larger disk."
        )
