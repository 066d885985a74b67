"""Finds a table's header, and the role of each column."""

import re
from itertools import chain, islice
from typing import Literal

from nestling.core.labels.fields import (
    IMAGE_IDS,
    IMAGE_NAMES,
    FieldRoles,
    as_flag,
    find_roles,
    is_bookkeeping,
    is_harmless,
    is_id,
    is_known_field,
    is_spoken_for,
    label_candidates,
    matching_names,
    names_a_group,
    names_a_label,
    normalised,
    require_no_shapes,
    split_of,
    whole_number,
)
from nestling.core.labels.locating import IMAGE_SUFFIXES, is_reference, looks_like_image
from nestling.core.labels.reading import HarmlessTableError, LabelSource, NoLabelsError, listed, quoted

# One cell holds the label; each of several columns is a yes or a no; or each of several cells is a name.
LabelForm = Literal["cell", "flags", "names"]
_NUMBERED = re.compile(r"(label|tag|class|category)\d+")
_FRACTION = re.compile(r"-?\d*\.\d+")

TableRecord = tuple[int, list[str]]


def find_header(head: list[TableRecord]) -> tuple[int, list[str]]:
    """Where the data starts, and the header if there is one. Whatever stands above them is a title."""
    rows = [cells for _, cells in head]
    data = [at for at, cells in enumerate(rows) if any(map(is_reference, cells))]
    # A title may mention a file, but has no second cell.
    first_full = next((at for at in data if _filled(rows[at]) > 1), len(rows))
    above = [at for at in range(first_full) if at not in data]
    named = [at for at in above if any(map(is_known_field, rows[at]))]
    if named:
        at = max(named, key=lambda at: (sum(map(is_known_field, rows[at])), _filled(rows[at])))
        if _filled(rows[at]) > 1 or first_full == len(rows):
            return at + 1, rows[at]
    if not data:
        return 0, []
    wide = [at for at in above if at < data[0] and _filled(rows[at]) >= max(2, _filled(rows[data[0]]) - 1)]
    return (wide[-1] + 1, rows[wide[-1]]) if wide else (data[0], [])


def path_in(cells: list[str], columns: list[int]) -> str:
    *folders, name = (cells[at] if at < len(cells) else "" for at in columns)
    return name and "/".join([*(folder.rstrip("/\\") for folder in folders if folder), name])


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def take_path(cells: dict[str, str], names: tuple[str, ...], source: LabelSource) -> str:
    """Removes a record's image: that of `labels.image`, of the first of `names`, or of any reference."""
    if parts := [key for entry in source.settings.entries("image") for key in matching_names(entry, cells)]:
        source.use("image")
    keys = {normalised(key): key for key in cells}
    found = chain((keys[n] for n in names if n in keys), (key for key in cells if is_reference(cells[key])))
    if not (parts := parts or list(islice(found, 1))):
        return ""
    source.note(parts[-1], "image")
    return "/".join(filter(None, [*map(cells.get, parts[:-1]), cells.pop(parts[-1])]))


class TableLayout:
    """The role of each of a table's columns, counted from 0, as its first rows show it.

    `image` has the columns that make up the path. With no header, the columns' `names` are numbers.
    """

    def __init__(self, head: list[TableRecord], source: LabelSource) -> None:
        start, header = find_header(head)
        if start == len(head):
            raise NoLabelsError(
                f"{source.name} is empty: it has a header and no rows. Add one for each image."
            )
        self._source, self._line = source, head[start - bool(header)][0]
        body = [cells for _, cells in head[start:] if cells != header]
        width = len(header) or max(map(len, body))
        names = self.names = header or [str(at + 1) for at in range(width)]
        self.header, self.first_line = header, head[start][0]
        # A footer, such as a row of totals, says nothing of what the columns hold.
        self._body = [cells for cells in body if any(map(is_reference, cells))] or body
        self._cells = [[row[at] for row in self._body if at < len(row) and row[at]] for at in range(width)]
        if not source.attribute:
            # A column of zeros and ones that is called `mask` is a class.
            drawn = (n for at, n in enumerate(header) if normalised(n) != "mask" or not self._is_flag(at))
            require_no_shapes(drawn, self._line, source)

        *folders, image = self.image = self._path_columns()
        self.images_have_suffixes = 2 * sum(map(looks_like_image, self._cells[image])) > len(
            self._cells[image]
        )
        chosen = sorted(set(self._chosen_columns("attribute"))) if source.attribute else []
        free = [at for at in range(width) if at != image and at not in chosen]
        self.roles, self.split_in_doubt = self._roles(
            free, labelled=any(map(names_a_label, names)) or bool(chosen)
        )
        unclaimed = [
            at for at in free if names[at] not in self.roles and not is_spoken_for(names[at], source)
        ]
        unclaimed = [at for at in unclaimed if at not in folders] or unclaimed
        self.labels, self.form = self._form(chosen) if chosen else self._guess_labels(unclaimed)
        others = [at for at in free if at not in self.labels]
        self.others = [
            at for at in others if self._cells[at] or names[at] in self.roles or (header and names[at])
        ]
        takes_more = self.form == "names" or (self.form == "cell" and source.wants_tags)
        self.open_ended = takes_more and self.labels[-1] == width - 1
        """Cells past the last column are more tags."""
        source.note(names[image], "image")
        for at in self.labels:
            source.note(names[at], "class")
        self.roles.note(source)

    def _path_columns(self) -> list[int]:
        """The columns of `labels.image`, or else those that lead to files: one, or a folder and a name."""
        source, names = self._source, self.names
        if source.settings.image and ("source-ref" not in names or source.settings.image in names):
            return self._chosen_columns("image")
        counts = [sum(map(is_reference, cells)) for cells in self._cells]
        found = [
            at for at, n in enumerate(counts) if 2 * n > max(counts) and not is_spoken_for(names[at], source)
        ]
        best = self._image_column(found)
        bare = best in found and not any("/" in cell or "\\" in cell for cell in self._cells[best])
        folders = [at for at, cells in enumerate(self._cells[:30]) if bare and cells and not counts[at]]
        folders = [at for at in folders if not (names_a_label(names[at]) or split_of(self._cells[at][0]))]
        singles = [[best], *([at] for at in found if at != best)]
        if names[best] == "source-ref" or (len(found) < 2 and not folders):
            return [best]
        sample = self._body[:: len(self._body) // 5 + 1]
        tries = [(columns, False) for columns in singles + [[at, best] for at in folders]]
        for columns, search in tries + [(columns, True) for columns in singles if len(singles) > 1]:
            if source.finds([path_in(cells, columns) for cells in sample], search):
                return columns
        return [best]

    def _image_column(self, found: list[int]) -> int:
        names = self.names
        for name in IMAGE_NAMES + (IMAGE_IDS if self._source.can_search else ()):
            for at in found or range(len(names)):
                if normalised(names[at]) == name:
                    return at
        if found:
            return found[0]
        endings = ", ".join(IMAGE_SUFFIXES[:4])
        raise self._source.no_labels(
            self._line,
            f"no column names images: no cell starts with s3:// or ends like {endings}. Set labels.image to "
            "the right column. If another table has the paths, read it, and name this in labels.join.",
        )

    def _roles(self, free: list[int], *, labelled: bool) -> tuple[FieldRoles, bool]:
        columns = {self.names[at]: self._cells[at] for at in free}
        roles = find_roles(columns, self._source, labelled=labelled)
        if not self.header and 0 in free and self._starts_as_vertex_does():
            roles.split = self.names[0]
        unclaimed = [n for n in columns if columns[n] and not (n in roles or is_spoken_for(n, self._source))]
        if roles.split or roles.flags or not (labelled or len(label_candidates(unclaimed)) > 1):
            return roles, False
        for name in unclaimed:
            splits = {split_of(cell) for cell in columns[name] if normalised(cell) != "unassigned"}
            # Edge Impulse has its splits in `category`, beside `label`.
            spare = not names_a_label(name) or sum(map(names_a_label, unclaimed)) > 1
            if name and splits and None not in splits and spare:
                roles.split = name
                return roles, splits == {"train"}
        return roles, False

    def _starts_as_vertex_does(self) -> bool:
        """Whether the first column is Vertex AI's optional split, which perhaps only later rows fill."""
        in_cloud = any(row[1].startswith("gs://") for row in self._body if row[1:])
        return not self._cells[0] or (in_cloud and any(map(split_of, self._cells[0])))

    def _chosen_columns(self, setting: str) -> list[int]:
        wanted = getattr(self._source.settings, setting).strip()
        self._source.use(setting)
        parts = [wanted] if matching_names(wanted, self.names) else wanted.split(",")
        return [self._column_named(name.strip(), setting) for name in parts]

    def _column_named(self, wanted: str, setting: str) -> int:
        matches = matching_names(wanted, self.names)
        found = [at for at, name in enumerate(self.names) if name in matches]
        if len(found) == 1:
            return found[0]
        if wanted.isdecimal() and 0 < int(wanted) <= len(self.names):
            return int(wanted) - 1
        raise self._source.error(
            self._line,
            f"{'several columns are' if found else 'no column is'} called {quoted(wanted)}. "
            f"Set labels.{setting} to one of {listed(self.names)}, or to a column's number.",
        )

    def _form(self, chosen: list[int]) -> tuple[list[int], LabelForm]:
        if len(chosen) == 1:
            return chosen, "cell"
        return chosen, "flags" if self.header and all(map(self._is_flag, chosen)) else "names"

    def _is_flag(self, at: int) -> bool:
        cells = self._cells[at]
        return sum(as_flag(cell) is None for cell in cells) <= len(cells) // 20

    def _guess_labels(self, free: list[int]) -> tuple[list[int], LabelForm]:
        if not self.header:
            return self._guess_without_header(free)
        names = self.names
        named = [at for at in free if names_a_label(names[at]) or self._may_be_label(at)]
        candidates = label_candidates(names[at] for at in named)
        if len(candidates) == 1 and names_a_label(candidates[0]):
            return [names.index(candidates[0])], "cell"
        if several := self._multi_column_labels([at for at in free if not is_bookkeeping(names[at])]):
            return several
        if len(candidates) > 1:
            likeliest = names[self._likeliest([at for at in named if names[at] in candidates])]
            if not all(is_harmless(name) for name in candidates):
                raise self._source.ambiguous(self._line, candidates, likeliest=likeliest)
            message = f"{self._source.name}: no column looks like labels, unless labels.attribute names one."
            raise self._source.question(message, HarmlessTableError, attribute=likeliest)
        if not candidates:
            raise self._source.no_labels(
                self._line,
                f"there are no labels among the columns {listed(names)}. "
                "Add a column called 'label', or set labels.attribute to the one that holds the class.",
            )
        self._source.warn_of_guess(candidates[0])
        return [names.index(candidates[0])], "cell"

    def _likeliest(self, columns: list[int]) -> int:
        """The last of the columns that look most like labels: words that repeat, and are no ids or dates."""

        def rank(at: int) -> tuple[bool, ...]:
            name, cells = self.names[at], self._cells[at]
            plain = not (is_id(name) or names_a_group(name) or is_harmless(name, cells))
            return plain, 1 < len(set(cells)) < len(cells), any(map(str.isalpha, "".join(cells[:5])))

        return max(reversed(columns), key=rank)

    def _may_be_label(self, at: int) -> bool:
        return bool(self._cells[at]) and not all(map(is_reference, self._cells[at]))

    def _multi_column_labels(self, free: list[int]) -> tuple[list[int], LabelForm] | None:
        """The columns of a one-hot or many-hot table, or ones such as `label1` and `label2`."""
        names = self.names
        flags = [at for at in free if self._is_flag(at) and not is_id(names[at])]
        rest = [at for at in free if at not in flags and self._may_be_label(at)]
        rest = [at for at in rest if not is_id(names[at]) and not names_a_group(names[at])]
        if len(flags) > 1 and not rest and len({names[at] for at in flags}) == len(flags):
            values = {whole_number(cell) for at in flags for cell in self._cells[at]}
            if values >= {"-1", "0"}:
                raise self._source.error(
                    self._line, "the columns hold 1, 0 and -1. Change each -1 to 1 or 0, or remove its row."
                )
            return (flags, "flags") if values else None
        numbered = [at for at in free if _NUMBERED.fullmatch(normalised(names[at]))]
        return (numbered, "names") if len(numbered) > 1 and self._look_like_tags(numbered) else None

    def _look_like_tags(self, columns: list[int]) -> bool:
        """Whether columns hold lists of tags, which differ in length and have a name at any place."""
        first, *later = (self._cells[at] for at in columns)
        ragged = len(later[-1]) < len(first)
        return self._source.wants_tags or (ragged and any(not set(first).isdisjoint(c) for c in later))

    def _guess_without_header(self, free: list[int]) -> tuple[list[int], LabelForm]:
        filled = [at for at in free if self._cells[at]]
        if not filled:
            raise self._source.no_labels(
                self._line, "the images have no labels. Add a comma and a class after each."
            )
        from_vertex = all(any(cell.startswith("gs://") for cell in row[:2]) for row in self._body)
        if len(filled) == 1:
            return filled, "names" if from_vertex else "cell"
        numbers = any(_FRACTION.fullmatch(cell) for at in filled for cell in self._cells[at])
        if from_vertex and numbers:
            raise self._source.wrong_task(self._line, "the rows hold bounding boxes")
        flags = all(map(self._is_flag, filled))
        if not numbers and not flags and (from_vertex or self._look_like_tags(filled)):
            return filled, "names"
        choices = ", ".join(f"{at + 1} (such as {quoted(self._cells[at][0])})" for at in filled[:12])
        tags = "add a header that names them" if flags else "set labels.task to multi-label"
        raise self._source.error(
            self._line,
            f"there is no header, and the class could be in any of the columns {choices}. "
            f"Set labels.attribute to the right number or, if they are tags, {tags}.",
            attribute=str(self._likeliest(filled[::-1]) + 1),
        )
