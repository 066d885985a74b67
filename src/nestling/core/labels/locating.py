"""Finds images that are not where their label file says: in a folder of their own, or under another spelling.

Images move together. A way of finding them counts only if it finds most, so that one absent image is never
replaced by a namesake from another folder.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.labels.masks import names_masks
from nestling.core.labels.references import is_writable, looks_like_image
from nestling.core.labels.rows import Source, listed, quoted
from nestling.core.labels.split_names import split_of_path
from nestling.core.labels.stores import Store

_PROBES = 5
_MOST_NAMESAKES = 20


class Move(NamedTuple):
    """A folder to put before the references, or a start to take off them. Neither leaves them in place."""

    added: str = ""
    dropped: str = ""


# For each move, the file that it gives to each row, by the row's index.
Moves = dict[Move, dict[int, str]]


class Locator:
    def __init__(self, source: Source, store: Store, base: str, folders: list[str]) -> None:
        """References start from `base`, and each of `folders` is searched in turn. All end in `/`."""
        self._source, self._store, self._base, self._folders = source, store, base, folders
        self._in_s3 = base.startswith("s3://")

    def mend(self, rows: list[Example]) -> list[Example]:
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
                found = self._respelled(wanted, files) if folder == self._base else {}
            else:
                found = self._moved(wanted, files)
            for at, path in found.items():
                rows[at] = replace(rows[at], uri=folder + path)
            if found or len(wanted) < len(ours):
                break
        return rows

    def _seem_present(self, refs: list[str]) -> bool:
        """Asking S3 for each image would cost far more than the run's own listing of them."""
        plain = all(ref.isascii() for ref in refs) or len(refs) > 100_000
        return plain and all(map(self._store.exists, refs[:: max(1, len(refs) // _PROBES)]))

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

    def _respelled(self, rows: dict[int, Example], files: dict[str, list[str]]) -> dict[int, str]:
        return {
            at: self._only(row, paths) for at, row in rows.items() if (paths := files.get(self._key(row)))
        }

    def _only(self, row: Example, paths: list[str]) -> str:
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
            used: list[Move] = []
            for split, part in by_split.items():
                keys = {
                    at: f"{_folded(row.label)}/{self._key(row)}" if in_class_folders else self._key(row)
                    for at, row in part.items()
                }
                moves = _moves(keys, files, may_drop=not in_class_folders)
                for move in self._chosen(moves, len(part), split or split_of_path(self._source.name)):
                    used.append(move)
                    found |= {at: self._only(rows[at], files[key]) for at, key in moves[move].items()}
            if 2 * len(found) >= len(rows) or (found and used == [Move()] and not in_class_folders):
                self._tell(used, found)
                return found
        return {}

    def _chosen(self, moves: Moves, rows: int, split: SplitName | None) -> Iterator[Move]:
        """Folders that share the images out are all used. Of those that hold the same names, one is."""

        def rank(move: Move) -> tuple[bool, bool, bool, bool]:
            named = split_of_path(move.added)
            fits = named == (split or "train")
            return 2 * len(moves[move]) >= rows, not move.added, fits, named is None

        owners: dict[int, Move] = {}
        taken: set[str] = set()
        for move in sorted(moves, key=lambda move: (rank(move), len(moves[move])), reverse=True):
            rival = next((owners[at] for at in moves[move] if at in owners), None)
            if rival is None and taken.isdisjoint(moves[move].values()):
                owners |= dict.fromkeys(moves[move], move)
                taken.update(moves[move].values())
                yield move
            elif rival is None:
                raise InputError(
                    f"{self._source.name} names images of one name in several folders, and those folders are "
                    "not here. Set labels.images_root to the folder that holds them."
                )
            elif rank(rival) == rank(move) and len(moves[move]) >= 0.9 * len(moves[rival]) and rank(move)[0]:
                raise InputError(
                    f"The images of {self._source.name} could be those in {quoted(rival.added)} or in "
                    f"{quoted(move.added)}. Set labels.images_root to the right folder."
                )

    def _tell(self, used: Iterable[Move], found: dict[int, str]) -> None:
        if not self._source.settings.images_root and any(move != Move() for move in used):
            self._source.warn(
                f"The images of {self._source.name} were found by their names, as in "
                f"{quoted(found[min(found)])}. If those are the wrong ones, set labels.images_root."
            )


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _tails(path: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a path in two at a `/`, starting with the whole of it."""
    at = 0
    yield "", path
    while at := path.find("/", at) + 1:
        yield path[:at], path[at:]


def _moves(keys: dict[int, str], files: dict[str, list[str]], *, may_drop: bool) -> Moves:
    wanted = set(keys.values())
    above: dict[str, list[str]] = defaultdict(list)
    for key in files:
        for added, tail in _tails(key):
            if tail in wanted and len(above[tail]) < _MOST_NAMESAKES and not _leads_to_masks(added):
                above[tail].append(added)
    moves: Moves = defaultdict(dict)
    for at, key in keys.items():
        for added in above.get(key, ()):
            moves[Move(added=added)][at] = added + key
        if may_drop and key not in files:
            for dropped, tail in islice(((d, tail) for d, tail in _tails(key) if tail in files), 1):
                moves[Move(dropped=dropped)][at] = tail
    return moves


def _leads_to_masks(folder: str) -> bool:
    return any(map(names_masks, folder.split("/")))
