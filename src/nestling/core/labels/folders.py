"""A dataset's folder, read through the label files that it holds, or else by its class folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from nestling.core.errors import InputError
from nestling.core.labels.class_folders import MASK, read_class_folders
from nestling.core.labels.fields import names_a_label
from nestling.core.labels.files import SUFFIXES, read_file
from nestling.core.labels.masks import find_masks
from nestling.core.labels.merging import merged
from nestling.core.labels.reading import LIMITS, Limits, PassedOver, Reading
from nestling.core.labels.references import looks_like_image
from nestling.core.labels.rows import NoLabelsError, Source, listed, quoted
from nestling.core.labels.split_names import split_of_path
from nestling.core.labels.stores import Store, walk
from nestling.core.labels.tree import Folder, Parts
from nestling.core.settings.schema import Labels

_NEVER_LABELS = re.compile(r"submission|^(readme|licen[cs]e|citation|requirements)", re.IGNORECASE)
_NAMES_A_SETTING = re.compile(r"labels\.(separator|task|group|images_root)")
# More than this in one folder describe an image each, as boxes and captions do.
_MOST_IN_A_FOLDER = 30
_MOST_TRIED = 1_000


def read_folder(
    path: Path,
    *,
    limits: Limits = LIMITS,
    settings: Labels | None = None,
    s3: Store | None = None,
    name: str = "",
) -> Reading:
    """`name` is what messages call the folder, if not its path."""
    source = Source(name or str(path), settings or Labels(), limits)
    try:
        files = list(islice(walk(path.absolute()), limits.files + 1))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check the path.") from None
    if len(files) > limits.files:
        raise InputError(f"{source.name} has more than {limits.files:,} files, which is the limit.")
    return _Dataset(Path(os.path.normpath(path.absolute())), files, source, s3).read()


class _Dataset:
    def __init__(self, root: Path, files: list[Parts], source: Source, s3: Store | None) -> None:
        self._root, self._files, self._source, self._s3 = root, files, source, s3
        self._readings: dict[str, Reading] = {}
        self._refused: dict[str, InputError] = {}
        self._reasons: dict[str, str] = {}

    def read(self) -> Reading:
        for path in islice(self._candidates(), _MOST_TRIED):
            self._try(path)
        self._drop_maps_of_names()
        by_folders: Reading | InputError
        try:
            source = replace(
                self._source,
                warnings=[],
                settings=self._source.settings.model_copy(update={"images_root": ""}),
            )
            by_folders = read_class_folders(self._root, self._files, source)
        except InputError as error:
            by_folders = error
        usable = by_folders if isinstance(by_folders, Reading) and len(by_folders.classes) > 1 else None
        self._raise_what_must_be_settled(usable)
        if usable:
            self._doubt_side_files(usable)
        if self._readings:
            return self._through_files()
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

    def _read_file(self, path: str, settings: Labels) -> Reading:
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

    def _drop_maps_of_names(self) -> None:
        """With its column of ids, `categories.csv` can pass for a label file."""
        maps = {name for reading in self._readings.values() for name in reading.files[1:]}
        for path in [path for path in self._readings if path.rpartition("/")[2] in maps]:
            del self._readings[path]

    def _raise_what_must_be_settled(self, by_folders: Reading | None) -> None:
        """Leaving out a file that needs only a setting, or some mending, would lose labels."""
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

    def _doubt_side_files(self, by_folders: Reading) -> None:
        """Beside class folders, a table may just as well list credits, or a model's few mistakes."""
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

    def _through_files(self) -> Reading:
        readings = self._readings
        if len({reading.task for reading in readings.values()}) > 1:
            settings = self._source.settings.model_copy(update={"task": "multi-label"})
            readings = {path: self._read_file(path, settings) for path in readings}
        reading = merged(readings, self._source, self._root)
        used = {example.uri for example in reading.examples}
        read = {name.rpartition("/")[2] for name in reading.files if name not in readings}
        masks = set(find_masks(Folder.of(self._files)))
        passed_over = []
        for parts in self._files:
            path = "/".join(parts)
            if path in reading.files or parts[-1] in read or f"{self._root}/{path}" in used:
                continue
            if looks_like_image(path):
                reason = MASK if parts in masks else "has no label in the label file"
            elif path in readings:
                reason = "repeats another label file"
            elif "submission" in parts[-1].lower():
                reason = "is a competition's form for answers, whose labels are made up"
            else:
                reason = "is not an image or a label file"
            passed_over.append(PassedOver(path, self._reasons.get(path, reason)))
        return replace(reading, passed_over=passed_over)
