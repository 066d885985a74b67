"""Reads a whole dataset on this machine: a folder or a zip file, with any label files in it."""

import lzma
import os
import re
import shlex
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.class_folders import MASK_REASON, ImageTree, Parts, find_masks, read_class_folders
from nestling.core.labels.collecting import collect
from nestling.core.labels.columns import TableRecord
from nestling.core.labels.fields import names_a_label, split_of_path
from nestling.core.labels.files import SUFFIXES, TABLE_SUFFIXES, read_file, table_in
from nestling.core.labels.joins import joined
from nestling.core.labels.locating import FileStore, LocalStore, is_clutter, looks_like_image, walk
from nestling.core.labels.reading import (
    LIMITS,
    HarmlessTableError,
    LabelSource,
    Limits,
    NoLabelsError,
    PassedOver,
    RawRow,
    Reading,
    Skipped,
    UnsettledError,
    WrongTaskError,
    listed,
    quoted,
)
from nestling.core.labels.sheets import BINARY_SUFFIXES
from nestling.core.settings.schema import LabelSettings

_NEVER_LABELS = re.compile(r"submission|^(readme|licen[cs]e|citation|requirements)", re.IGNORECASE)
# Files that no reader opens may hold labels too. Those in the first formats cannot even be searched.
_OPAQUE = re.compile(
    r"(?i)(label|annot|truth).*\.(mat|np[yz]|pkl|h5|feather|arrow|db|sqlite|gz)$|\.(xlsb|numbers)$"
)
_UNREAD = re.compile(r"(?i)label|annot|truth|\.(ndjson|tab|names)$")
_CLASS_LIST = re.compile(r"^(?!.*image).*(class|categor|synset|words|names|dict|map)[^/]*$", re.IGNORECASE)
_WORD = re.compile(r"""[^\s,;|"'/\\<>:=]+""")
_MOST_JOINED = 8
_MOST_TRIED = 1_000

# Photos hardly compress, and tables or blank masks some hundreds of times at most.
_MOST_COMPRESSION = 200
_ALWAYS_ALLOWED = 200 * 10**6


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
    if source.settings.ignore:
        files = [
            p for p in files if not any(source.names("ignore", "/".join(p[: n + 1])) for n in range(len(p)))
        ]
    reading = _FolderReader(Path(os.path.normpath(path.absolute())), files, source, s3).read()
    replace(source, columns=reading.columns).require_effect()
    return reading


class _FolderReader:
    """Accounts for each table in a folder: it is read, joined, a split's list, harmless, or asked about."""

    def __init__(self, root: Path, files: list[Parts], source: LabelSource, s3: FileStore | None) -> None:
        self._root, self._files, self._source, self._s3 = root, files, source, s3
        self._images = ["/".join(parts) for parts in files if looks_like_image(parts[-1])]
        self._readings: dict[str, Reading] = {}
        self._refused: dict[str, InputError] = {}
        self._reasons: dict[str, str] = {}

    def read(self) -> Reading:
        tables, sidecars = self._candidates()
        for path in tables:
            self._try(path, self._source.settings)
        self._drop_class_maps()
        self._join_tables()
        if self._readings:
            self._weigh_against_class_folders()
        splits = self._split_lists()
        self._require_understood()
        reading = self._read_label_files() if self._readings else self._read_class_folders(sidecars)
        for example in reading.examples if splits else ():
            example.split = example.split or splits.get(example.uri)
        passed_over = [replace(p, reason=self._reasons.get(p.path, p.reason)) for p in reading.passed_over]
        return replace(reading, passed_over=passed_over)

    def _read_class_folders(self, sidecars: list[str]) -> Reading:
        if 2 * len(sidecars) >= len(self._images) > 0:
            raise self._source.question(
                f"{self._source.name} has a file for each image, such as {quoted(sidecars[0])}. If they "
                "are label files, make one table of them. If not, name them in labels.ignore.",
                ignore=",".join(sorted({f"*{Path(path).suffix}" for path in sidecars})),
            )
        return read_class_folders(self._root, self._files, self._source.with_settings(images_root=""))

    def _candidates(self) -> tuple[list[str], list[str]]:
        """The files that may be label files, and those that describe one image each, as captions do."""
        source, names = self._source, {form for path in self._images for form in _names_of(path)}
        paths = [
            "/".join(p) for p in self._files if _may_hold_labels(p[-1]) and not _NEVER_LABELS.search(p[-1])
        ]
        if chosen := [path for path in paths if source.names("table", path)]:
            return chosen, []
        sidecars = [path for path in paths if _names_of(path)[1] in names]
        joins = {Path(entry).name for entry in source.settings.entries("join")}
        others = set(sidecars if len(sidecars) > 2 else ())
        tables = [path for path in paths if path not in others and Path(path).name not in joins]
        if len(tables) > _MOST_TRIED:
            raise InputError(
                f"{source.name} has over {_MOST_TRIED:,} tables. Leave some out with labels.ignore."
            )
        return sorted(tables, key=lambda path: path.count("/")), sorted(others)

    def _read_file(self, path: str, settings: LabelSettings) -> Reading:
        read = partial(read_file, top=self._root, limits=self._source.limits, used=self._source.used)
        return read(self._root / path, settings, name=path, s3=self._s3)

    def _try(self, path: str, settings: LabelSettings) -> None:
        self._refused.pop(path, None)
        try:
            self._readings[path] = reading = self._read_file(path, settings)
            if len(reading.missing) == len(reading.examples):
                raise NoLabelsError(
                    f"None of the images of {path} exists, such as {reading.missing[0].uri}. Set "
                    "labels.images_root to the folder that holds them, or labels.image to the right column."
                )
        except InputError as error:
            self._refuse(path, error)

    def _refuse(self, path: str, error: InputError) -> None:
        self._readings.pop(path, None)
        self._refused[path], self._reasons[path] = error, f"gives no labels: {str(error).splitlines()[0]}"

    def _cells(self, path: str) -> list[TableRecord]:
        """A table's cells, or none if it cannot be read."""
        with suppress(InputError):
            data = LocalStore().read(f"{self._root}/{path}", self._source.limits.table_bytes)
            return table_in(data, path, self._source)
        return []

    def _mentions_images(self, path: str) -> bool:
        """Whether the start of a file names images of this folder. One that is not text is assumed to."""
        if path.lower().endswith(BINARY_SUFFIXES) or _OPAQUE.search(path.rpartition("/")[2]):
            return True
        start = LocalStore().read(f"{self._root}/{path}", 100_000)
        text = start.replace(b"\0", b"").decode(errors="replace").casefold()
        words = {word for word in _WORD.findall(text) if not (word.isdigit() and _CLASS_LIST.search(path))}
        found = sum(not words.isdisjoint(_names_of(image)) for image in self._images)
        return found > 1 and 2 * found >= min(len(self._images), text.count("\n"), 100)

    def _join_tables(self) -> None:
        """Joins to each label file, or else to the first table of images, those that share an id with it."""
        source = self._source
        tables = [path for path, error in self._refused.items() if not isinstance(error, WrongTaskError)]
        tables = [path for path in tables if path.lower().endswith(TABLE_SUFFIXES)]
        sides = [path for path in tables if not split_of_path(path) and not _CLASS_LIST.search(path)]
        if source.settings.join or not sides or len(tables) + len(self._readings) > _MOST_JOINED:
            return
        read = [path for path in self._readings if path.lower().endswith(TABLE_SUFFIXES)]
        cells = {path: rows for path in read + tables if (rows := self._cells(path))}
        pictured = (p for p in cells if any(looks_like_image(c) for _, row in cells[p][:9] for c in row))
        for main in [path for path in self._readings if path in cells] or list(pictured)[:1]:
            joins = []
            for side in (side for side in sides if side != main and side in cells):
                with suppress(InputError):
                    joined(cells[main], cells[side], side, replace(source, warnings=[]))
                    joins.append(os.path.relpath(side, Path(main).parent))
                    self._refused.pop(side, None)
            if joins:
                self._try(main, source.with_settings(join=",".join(joins)).settings)

    def _drop_class_maps(self) -> None:
        """Drops what describes the classes: maps of their names, and a table with one picture of each."""
        maps = {name for reading in self._readings.values() for name in reading.files[1:]}
        classes = [r.classes.keys() for r in self._readings.values() if len(r.examples) > 2 * len(r.classes)]
        for path, reading in list(self._readings.items()):
            alone = set(reading.classes.values()) == {1} and not split_of_path(path)
            if path.rpartition("/")[2] in maps or (alone and reading.classes.keys() in classes):
                del self._readings[path]
                self._reasons[path] = "describes the classes"

    def _weigh_against_class_folders(self) -> None:
        """Adds the splits that only class folders label, and asks about a table that disagrees."""
        source = LabelSource(self._source.name, LabelSettings(), self._source.limits, stored=True)
        try:
            folders = read_class_folders(self._root, self._files, source)
        except InputError:
            return
        labels = {e.uri: e.label for reading in self._readings.values() for e in reading.examples}
        covered, parts = set(map(split_of_path, self._readings)), defaultdict(list)
        for example in folders.examples:
            split = split_of_path(example.uri.removeprefix(f"{self._root}/").rpartition("/")[0] + "/")
            if split and example.uri not in labels and covered.isdisjoint((None, split)):
                parts[split].append(example)
        if parts and not folders.classes.keys().isdisjoint(labels.values()):
            self._readings |= {f"{s}/": Reading(part, [], [], None) for s, part in parts.items()}
        elif len(folders.classes) > 1:
            by_folder = {example.uri: example.label for example in folders.examples}
            for path, reading in list(self._readings.items()):
                pairs = {(by_folder.get(example.uri), example.label) for example in reading.examples}
                named = self._source.attribute or not reading.attribute or names_a_label(reading.attribute)
                agrees = len(pairs) == len(reading.classes) == len(dict(pairs))
                doubt = f"The classes could be the names of the folders, or those in {quoted(path)}."
                if 2 * len(labels) < len(by_folder) and not self._source.names("table", path):
                    why = "It lists under half of the images. To read it anyway, name it in labels.table."
                    same = all(folder == label for folder, label in pairs) and not reading.splits
                    kind = HarmlessTableError if same else UnsettledError
                    self._refuse(path, self._source.question(f"{doubt} {why}", kind, ignore=path))
                elif not (named or agrees or "source-ref" in reading.columns):
                    why = "For the folders, name the file in labels.ignore."
                    raise self._source.question(f"{doubt} {why}", attribute=reading.attribute or "")

    def _split_lists(self) -> dict[str, SplitName]:
        """The split of each image that a file such as test.txt lists, by its URI."""
        lists = {
            path: split
            for path, error in self._refused.items()
            if isinstance(error, NoLabelsError) and (split := split_of_path(path.rpartition("/")[2]))
        }
        images = defaultdict(list)
        for image in self._images if lists else ():
            for parts in (image.split("/"), image.rpartition(".")[0].split("/")):
                for start in range(len(parts)):
                    images["/".join(parts[start:])].append(f"{self._root}/{image}")
        splits: dict[str, SplitName] = {}
        for path, split in lists.items():
            rows = self._cells(path)
            if any(any(row[1:]) for _, row in rows) and not isinstance(
                self._refused[path], HarmlessTableError
            ):
                continue
            found = [m[0] for _, row in rows if len(m := images[row[0].removeprefix("./")]) == 1]
            # A list that contradicts another stays unread, and is asked about.
            agrees = all(splits.get(uri, split) == split for uri in found)
            if agrees and len(found) >= max(1, 0.9 * (len(rows) - 1)):
                splits |= dict.fromkeys(found, split)
                del self._refused[path]
                self._reasons[path] = f"lists the {split} split"
        return splits if set(splits.values()) != {"train"} else {}

    def _require_understood(self) -> None:
        """Refuses the folder if a file that was not read could hold labels, groups or splits."""
        for path, error in sorted(self._refused.items(), key=lambda i: not isinstance(i[1], UnsettledError)):
            if self._readings and isinstance(error, NoLabelsError):
                # A competition's test table lists images that have no labels.
                matters = not isinstance(error, WrongTaskError) and split_of_path(path) != "test"
                matters = matters and self._mentions_images(path)
            else:
                is_table = path.lower().endswith((".csv", ".tsv")) and not _CLASS_LIST.search(path)
                matters = (is_table and not self._readings) or self._mentions_images(path)
            if isinstance(error, UnsettledError) and (matters or not self._readings or split_of_path(path)):
                raise error
            if matters and not isinstance(error, HarmlessTableError):
                first, *rest = str(error).splitlines()
                way = f"If {quoted(path)} does not matter, set {shlex.quote(f'labels.ignore={path}')}."
                raise InputError("\n".join([f"{first} {way}", *rest]))

    def _read_label_files(self) -> Reading:
        readings = self._readings
        if len({reading.task for reading in readings.values()}) > 1:
            settings = self._source.with_settings(task="multi-label").settings
            readings = {p: self._read_file(p, settings) if r.files else r for p, r in readings.items()}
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
            passed_over.append(PassedOver(path, reason))
        return replace(reading, passed_over=passed_over)


def _may_hold_labels(name: str) -> bool:
    known = name.lower().endswith(SUFFIXES) or _OPAQUE.search(name)
    return bool(known or (_UNREAD.search(name) and not looks_like_image(name)))


def _names_of(path: str) -> tuple[str, str]:
    """A file's name, with and without its ending, as one word of a text would give it."""
    name = re.split(r"[/\s]", path)[-1].casefold()
    return name, name.rpartition(".")[0]


def _merge_readings(readings: dict[str, Reading], source: LabelSource, root: Path) -> Reading:
    """Joins label files that are parts of one dataset, such as train.csv and test.csv.

    Their lines are numbered on from one file to the next, and each reason names its own file and line.
    """
    readings = _distinct(readings)
    splits = {path: split_of_path(path, exact=len(readings) == 1) for path in readings}
    by_split = None not in splits.values() and len(set(splits.values())) == len(splits)
    if len(readings) > 1 and not by_split and not _are_parts(readings):
        raise source.question(
            f"{source.name} holds several label files ({listed(readings)}). Choose with labels.table.",
            table=max(readings, key=lambda path: len(readings[path].examples)),
        )
    # A set whose only labelled part is called `train` has not been split at all.
    if set(splits.values()) <= {"train", None}:
        splits = dict.fromkeys(splits)
    parts = list(readings.values())
    if len(parts) == 1 and not any(splits.values()):
        return parts[0]
    # Each part has been filtered already. Only together may their columns show a group.
    whole = source.with_settings(task=max(p.task for p in parts if p.files), where="", test="")
    whole = replace(whole, columns={name: role for part in parts for name, role in part.columns.items()})
    reading = collect(_merged_rows(readings, splits, whole), whole, str(root))
    absent = {example.uri for part in parts for example in part.missing}
    return replace(
        reading,
        warnings=list(dict.fromkeys(text for part in (*parts, reading) for text in part.warnings)),
        files=list(dict.fromkeys(name for part in parts for name in part.files)),
        missing=[example for example in reading.examples if example.uri in absent],
    )


def _distinct(readings: dict[str, Reading]) -> dict[str, Reading]:
    """Keeps one of the files that hold the same labels, as some sets come in two formats."""
    seen: dict[object, str] = {}
    for path, reading in readings.items():
        seen.setdefault(frozenset((e.uri, e.label, e.split, e.group) for e in reading.examples), path)
    return {path: readings[path] for path in seen.values()}


def _are_parts(readings: dict[str, Reading]) -> bool:
    """Whether the files have the same columns, and no image in common."""
    refs = [example.uri for reading in readings.values() for example in reading.examples]
    return len({frozenset(r.columns) for r in readings.values()}) == 1 and len(set(refs)) == len(refs)


def _merged_rows(
    readings: dict[str, Reading], splits: dict[str, SplitName | None], source: LabelSource
) -> Iterator[RawRow | Skipped]:
    before = 0
    for path, reading in readings.items():
        for e in reading.examples:
            source.count_row()
            split = e.split or splits[path] or ""
            raw = RawRow(before + e.line, e.uri, e.label, reading.attribute, e.group or "", split)
            yield replace(raw, confirmed=e.confirmed, tags=e.tags, columns=e.columns)
        for row in reading.skipped:
            yield Skipped(before + row.line, f"{path} line {row.line}: {row.reason}", row.harmless)
        before += max(row.line for rows in (reading.examples, reading.skipped) for row in rows)


def _unpack(path: Path, folder: Path, limits: Limits, *, images: bool) -> None:
    """Unpacks a zip file, within the limits. Unneeded files are left empty, and links become files."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = _members(archive, path, limits)
            needed = {
                parts: member.file_size
                for parts, member in members.items()
                if (images if looks_like_image(parts[-1]) else _may_hold_labels(parts[-1]))
            }
            if (size := sum(needed.values())) > (free := shutil.disk_usage(folder).free):
                raise InputError(
                    f"{path} unpacks to {size:,} bytes, and {folder.parent} has {free:,} free. "
                    "Make room, or set TMPDIR to a larger disk."
                )
            for parts, member in members.items():
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as file:
                    if parts in needed:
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
        if len(parts) > limits.depth:
            raise InputError(f"{path} has folders more than {limits.depth} deep, which is the limit.")
        if member.flag_bits & 1:
            raise InputError(f"{path} has a password. Unpack it yourself, and give the folder.")
        if parts and not name.endswith("/") and not any(map(is_clutter, parts)):
            members[parts] = member
    return members
