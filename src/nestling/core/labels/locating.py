"""From a reference as it is written to the URI or path of an image, on a disk or in S3."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.fields import names_masks, split_of_path
from nestling.core.labels.reading import LabelSource, UnusableRowError, listed, quoted

# These cannot be read. They count as images all the same, so that each is reported and not passed over.
_HEIC = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", *_HEIC),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpe", ".mpo", ".apng", ".tga", ".pcx"),
    *(".qoi", ".dds", ".dib", ".sgi", ".ras", ".psd", ".jpx", ".jpf", ".fits", ".xbm", ".xpm"),
)
_S3_URI = re.compile(r"s3://([a-z0-9][a-z0-9._-]{0,254})/(.*[^/])", re.IGNORECASE | re.ASCII)
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://|(file|data):", re.IGNORECASE)
_WINDOWS_ROOT = re.compile(r"[a-z]:[\\/]|\\\\", re.IGNORECASE)
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_MAX_KEY_BYTES = 1024
_NAME_THE_COPY = "set labels.images_root to the folder or S3 prefix that holds a copy of the images"

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}

_PROBES = 5
_MOST_NAMESAKES = 20


def looks_like_image(text: str) -> bool:
    return text.lower().endswith(IMAGE_SUFFIXES)


def heic_warnings(refs: Iterable[str]) -> list[str]:
    found = [ref.rpartition("/")[2] for ref in refs if ref[-5:].lower().endswith(_HEIC)]
    return [
        f"HEIC images cannot be read, and there are {len(found):,}, such as {quoted(name)}. "
        "Convert them to JPEG, or a run counts them as bad images."
        for name in found[:1]
    ]


def is_writable(text: str) -> bool:
    """False for control characters, and for bytes of a file name that are not text."""
    return not _UNWRITABLE.search(text)


def is_reference(cell: str) -> bool:
    return looks_like_image(cell) or cell[:5].lower() in ("s3://", "gs://")


class UriResolver:
    """Resolves references against a folder or an S3 prefix. From S3, none can reach a local file.

    If the user named the base, a reference to another cloud or machine is taken to mean its copy there.
    """

    def __init__(self, base: str, *, named: bool = False) -> None:
        self._named = named
        self._in_s3 = base[:5].lower() == "s3://"
        self._bucket, _, prefix = base[5:].partition("/")
        self._prefix = prefix if not prefix or prefix.endswith("/") else prefix + "/"
        self._folder = "" if self._in_s3 else str(Path(base).absolute())

    def resolve(self, ref: str) -> str:
        if not ref:
            raise UnusableRowError("names no image")
        if not is_writable(ref):
            raise UnusableRowError(f"the reference {quoted(ref)} holds a character that is not text")
        if scheme := _SCHEME.match(ref):
            return self._uri(ref, (scheme[1] or scheme[2]).lower())
        if _WINDOWS_ROOT.match(ref):
            return self._copy(_WINDOWS_ROOT.sub("", ref, count=1), "a Windows path is not followed")
        return self._absolute(ref) if ref.startswith("/") else self._relative(ref)

    def _copy(self, path: str, otherwise: str) -> str:
        if not self._named:
            raise UnusableRowError(f"{otherwise}; {_NAME_THE_COPY}")
        return self._relative(path.lstrip("/\\"))

    def _absolute(self, path: str) -> str:
        if self._in_s3:
            return self._copy(path, "it names a local file, and the images are in S3")
        return self._local(path)

    def _relative(self, ref: str) -> str:
        relative = ref.replace("\\", "/")
        return self._under_prefix(relative) if self._in_s3 else self._local(f"{self._folder}/{relative}")

    def _uri(self, ref: str, scheme: str) -> str:
        if scheme == "s3":
            return _checked_s3(ref)
        if scheme == "file":
            return self._absolute("/" + unquote(re.sub(r"(?i)^file:(//localhost)?/*", "", ref)))
        if scheme == "data":
            raise UnusableRowError("data: references are not fetched; save each image as a file")
        path = ref.partition("://")[2].partition("/")[2]
        if scheme.startswith("http"):
            path = unquote(re.split("[?#]", path)[0])
        return self._copy(path, f"{scheme}: references are not fetched")

    def _local(self, path: str) -> str:
        if len(path) > _MAX_KEY_BYTES or not is_writable(path):
            raise UnusableRowError(
                f"the path {quoted(path)} is not text, or over {_MAX_KEY_BYTES} characters"
            )
        return os.path.normpath(path)

    def _under_prefix(self, relative: str) -> str:
        # The prefix is part of a literal key, so only the reference's own dots and slashes are tidied.
        prefix, rest = self._prefix, posixpath.normpath(relative)
        while rest.startswith("../") and prefix:
            prefix, rest = prefix[: prefix.rfind("/", 0, -1) + 1], rest[3:]
        if rest.partition("/")[0] in (".", "..") or not is_writable(rest):
            raise UnusableRowError(f"{quoted(relative)} does not lead to an object in the bucket")
        return _checked_s3(f"s3://{self._bucket}/{prefix}{rest}")


def _checked_s3(uri: str) -> str:
    match = _S3_URI.fullmatch(uri)
    if not match:
        raise UnusableRowError(f"{quoted(uri)} is not of the form s3://bucket/key")
    if len(match[2].encode()) > _MAX_KEY_BYTES:
        raise UnusableRowError(f"the key is longer than S3's limit of {_MAX_KEY_BYTES} bytes")
    return uri if uri.startswith("s3") else "s3" + uri[2:]


class FileStore:
    """The files around a label file. Subclasses leave out what they cannot reach, as a run reports it anyway.

    This class stands for S3 in a command that has no stack, where references are taken as they are written.
    """

    def exists(self, uri: str) -> bool:
        return True

    def files(self, folder: str, *, deep: bool) -> Iterator[str]:
        """Paths from the folder, with `/` in them if `deep`."""
        return iter(())

    def read(self, uri: str, most: int) -> bytes:
        return b""


class LocalStore(FileStore):
    # A label file may lie in a home folder, which is not worth searching to the bottom.
    DEPTH = 6

    def exists(self, uri: str) -> bool:
        return os.path.isfile(uri)  # noqa: PTH113  (a million of these, and it never raises)

    def files(self, folder: str, *, deep: bool) -> Iterator[str]:
        return map("/".join, walk(Path(folder), depth=self.DEPTH if deep else 0, strict=False))

    def read(self, uri: str, most: int) -> bytes:
        try:
            with Path(uri).open("rb") as file:
                return file.read(most)
        except OSError:
            return b""


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def walk(
    folder: Path, *, depth: int = 100, strict: bool = True, above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, ...]]:
    """Every file, sorted. Linked folders are followed, except back into one that is being listed."""
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as found:
            entries = sorted((entry.name, entry.is_dir()) for entry in found if not is_clutter(entry.name))
    except OSError:
        if strict:
            raise
        return
    for name, is_folder in entries:
        if not is_folder:
            yield (name,)
        elif depth:
            inner = walk(folder / name, depth=depth - 1, strict=strict, above=(*above, real))
            yield from ((name, *parts) for parts in inner)


class PathRewrite(NamedTuple):
    """A folder to put before the references, or a prefix to take off them. With neither, they stay."""

    added: str = ""
    dropped: str = ""


# For each rewrite, the file that it gives to each row, by the row's index.
Rewrites = dict[PathRewrite, dict[int, str]]


class ImageLocator:
    """Finds images that are not where their label file says, but in another folder or spelt otherwise.

    Images move together. A rewrite counts only if it finds most of them, so that one absent image is never
    replaced by a namesake from another folder.
    """

    def __init__(self, source: LabelSource, store: FileStore, base: str, folders: list[str]) -> None:
        """References start from `base`, and each of `folders` is searched in turn. All end in `/`."""
        self._source, self._store, self._base, self._folders = source, store, base, folders
        self._in_s3 = base.startswith("s3://")

    def locate(self, rows: list[Example]) -> list[Example]:
        start = self._base if self._in_s3 else "/"
        ours = [at for at, row in enumerate(rows) if row.uri.startswith(start)]
        lost = [at for at in ours if not self._store.exists(rows[at].uri)] if not self._in_s3 else ours
        if not lost or (self._in_s3 and self._seem_present([rows[at].uri for at in ours])):
            return rows
        for folder in self._folders:
            files = self._listing(folder)
            present = {folder + path for paths in files.values() for path in paths} if self._in_s3 else set()
            wanted = {at: rows[at] for at in lost if rows[at].uri not in present}
            if len(wanted) < len(ours):
                # Some images are where they should be, so the others can only be spelt otherwise.
                keys = {at: self._key(row) for at, row in wanted.items() if folder == self._base}
                found = {at: self._only_path(rows[at], files[k]) for at, k in keys.items() if k in files}
            else:
                found = self._moved(wanted, files)
            for at, path in found.items():
                rows[at] = replace(rows[at], uri=folder + path)
            if found or len(wanted) < len(ours):
                break
        return rows

    def _seem_present(self, refs: list[str]) -> bool:
        """Probes a few images, as asking S3 for each would cost far more than the run's own listing."""
        normalised = all(ref.isascii() for ref in refs) or len(refs) > 100_000
        return normalised and all(map(self._store.exists, refs[:: max(1, len(refs) // _PROBES)]))

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """The images' paths, under the spellings that a reference might have."""
        files = defaultdict(list)
        for path in islice(self._store.files(folder, deep=True), self._source.limits.files):
            if looks_like_image(path) and is_writable(path):
                files[_folded(path)].append(path)
                files[_folded(path.rpartition(".")[0])].append(path)
        return files

    def _key(self, row: Example) -> str:
        return _folded(row.uri.removeprefix(self._base).lstrip("/"))

    def _only_path(self, row: Example, paths: list[str]) -> str:
        if len(paths) > 1:
            raise self._source.error(
                row.line, f"the image could be any of {listed(paths)}. Give its whole name, with the ending."
            )
        return paths[0]

    def _moved(self, rows: dict[int, Example], files: dict[str, list[str]]) -> dict[int, str]:
        by_split: dict[SplitName | None, dict[int, Example]] = defaultdict(dict)
        for at, row in rows.items():
            by_split[row.split][at] = row
        for in_class_folders in (True, False):
            found: dict[int, str] = {}
            used: list[PathRewrite] = []
            for split, part in by_split.items():
                keys = {
                    at: f"{_folded(row.label)}/{self._key(row)}" if in_class_folders else self._key(row)
                    for at, row in part.items()
                }
                rewrites = _rewrites(keys, files, may_drop=not in_class_folders)
                for rewrite in self._choose_rewrites(rewrites, len(part), split):
                    used.append(rewrite)
                    found |= {at: self._only_path(rows[at], files[k]) for at, k in rewrites[rewrite].items()}
            if 2 * len(found) >= len(rows) or (used == [PathRewrite()] and not in_class_folders):
                if set(used) != {PathRewrite()} and not self._source.settings.images_root:
                    self._source.warn(
                        f"The images of {self._source.name} were found by their names, as in "
                        f"{quoted(found[min(found)])}. If those are the wrong ones, set labels.images_root."
                    )
                return found
        return {}

    def _choose_rewrites(self, rewrites: Rewrites, rows: int, split: SplitName | None) -> list[PathRewrite]:
        """Every rewrite whose folder holds other images, and the best of those that hold the same ones."""
        name, ranks, chosen = self._source.name, {}, []
        for rewrite, found in rewrites.items():
            named = split_of_path(rewrite.added)
            fits = named == (split or split_of_path(name) or "train")
            ranks[rewrite] = (2 * len(found) >= rows, not rewrite.added, fits, named is None)
        owners: dict[int, PathRewrite] = {}
        taken: set[str] = set()
        for rewrite, found in sorted(rewrites.items(), key=lambda r: (ranks[r[0]], len(r[1])), reverse=True):
            owner = next((owners[at] for at in found if at in owners), None)
            if owner is None and taken.isdisjoint(found.values()):
                owners |= dict.fromkeys(found, rewrite)
                taken.update(found.values())
                chosen.append(rewrite)
            elif owner is None:
                raise InputError(
                    f"{name} names images of one name in several folders, and those folders are "
                    "not here. Set labels.images_root to the folder that holds them."
                )
            elif ranks[owner] == ranks[rewrite] and len(found) >= max(0.9 * len(rewrites[owner]), rows / 2):
                raise InputError(
                    f"The images of {name} could be those in {quoted(owner.added)} or in "
                    f"{quoted(rewrite.added)}. Set labels.images_root to the right folder."
                )
        return chosen


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _tails(path: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a path in two at a `/`, starting with the whole of it."""
    at = 0
    yield "", path
    while at := path.find("/", at) + 1:
        yield path[:at], path[at:]


def _rewrites(keys: dict[int, str], files: dict[str, list[str]], *, may_drop: bool) -> Rewrites:
    wanted = set(keys.values())
    above: dict[str, list[str]] = defaultdict(list)
    for key in files:
        for added, tail in _tails(key):
            if tail in wanted and len(above[tail]) < _MOST_NAMESAKES and not _leads_to_masks(added):
                above[tail].append(added)
    rewrites: Rewrites = defaultdict(dict)
    for at, key in keys.items():
        for added in above.get(key, ()):
            rewrites[PathRewrite(added=added)][at] = added + key
        if may_drop and key not in files:
            for dropped, tail in islice(((d, tail) for d, tail in _tails(key) if tail in files), 1):
                rewrites[PathRewrite(dropped=dropped)][at] = tail
    return rewrites


def _leads_to_masks(folder: str) -> bool:
    return any(map(names_masks, folder.split("/")))
