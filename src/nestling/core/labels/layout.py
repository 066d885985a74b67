"""Works out from a table's first rows which one is the header, and what each column holds."""

from dataclasses import dataclass

from nestling.core.errors import InputError
from nestling.core.labels import fields
from nestling.core.labels.references import IMAGE_SUFFIXES, looks_like_image
from nestling.core.labels.rows import Source, listed, quoted

Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """Columns are counted from 0. A table with no header has an empty one."""

    first_line: int
    header: list[str]
    width: int
    image: int
    label: int
    extras: dict[str, int]
    images_have_suffixes: bool


def is_reference(cell: str) -> bool:
    return looks_like_image(cell) or cell[:5].lower() == "s3://"


def find_layout(head: list[Record], source: Source) -> Layout:
    start, header = _find_header(head)
    line = head[max(start - 1, 0) if header else start][0]
    body = [cells for _, cells in head[start:]]
    if not body:
        raise InputError(f"{source.name} is empty: it has a header but lists no images. Add a row for each.")
    width = len(header) or max(map(len, body))
    columns = [[cells[at] for cells in body if at < len(cells) and cells[at]] for at in range(width)]
    names = header or [str(at + 1) for at in range(width)]
    if not source.attribute and (shapes := fields.shapes_in(header)):
        raise source.wrong_task(line, shapes)
    image = _image_column(line, names, columns, source)
    extras = _extra_columns(header, columns)
    free = [at for at in range(width) if at != image and at not in extras.values()]
    if source.attribute:
        label = _named_column(line, names, source)
    elif header:
        label = _label_column(
            line, names, [at for at in free if _may_be_label(names[at], columns[at])], source
        )
    else:
        label = _only_column(line, columns, free, source)
    extras = {name: at for name, at in extras.items() if at != label}
    suffixes = 2 * sum(map(looks_like_image, columns[image])) > len(columns[image])
    return Layout(head[start][0], header, width, image, label, extras, suffixes)


def _find_header(head: list[Record]) -> tuple[int, list[str]]:
    """Where the data starts, and the header if there is one. Whatever stands above them is a title."""
    rows = [cells for _, cells in head]
    data = [at for at, cells in enumerate(rows) if any(map(is_reference, cells))]
    # A title may mention a file, but has no second cell.
    first_full = next((at for at in data if _filled(rows[at]) > 1), len(rows))
    above = [at for at in range(first_full) if at not in data]
    named = [at for at in above if any(map(fields.is_known, rows[at]))]
    if named:
        at = max(named, key=lambda at: (sum(map(fields.is_known, rows[at])), _filled(rows[at])))
        if _filled(rows[at]) > 1 or first_full == len(rows):
            return at + 1, rows[at]
    if not data:
        return 0, []
    wide = [at for at in above if at < data[0] and _filled(rows[at]) >= max(2, _filled(rows[data[0]]) - 1)]
    return (wide[-1] + 1, rows[wide[-1]]) if wide else (data[0], [])


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _image_column(line: int, names: list[str], columns: list[list[str]], source: Source) -> int:
    counts = [sum(map(is_reference, column)) for column in columns]
    found = [at for at, count in enumerate(counts) if 2 * count > max(counts)]
    for name in fields.IMAGE_NAMES:
        for at in found or range(len(names)):
            if fields.plain(names[at]) == name:
                return at
    if len(found) == 1:
        return found[0]
    problem = (
        f"several columns name images ({listed(names[at] for at in found)})"
        if found
        else f"no column names images: no cell starts with s3:// or ends in {', '.join(IMAGE_SUFFIXES)}"
    )
    raise source.error(line, f"{problem}. Add a header that calls the right column 'image'.")


def _extra_columns(header: list[str], columns: list[list[str]]) -> dict[str, int]:
    wanted = ("group", "split", "humanannotated")
    extras = {fields.plain(name): at for at, name in enumerate(header) if fields.plain(name) in wanted}
    if not header and len(columns) > 2:
        for at, column in enumerate(columns):
            if column and {cell.casefold() for cell in column} <= {*fields.SPLIT_WORDS, "unassigned"}:
                extras["split"] = at
    return extras


def _may_be_label(name: str, column: list[str]) -> bool:
    return fields.names_a_label(name) or (bool(column) and not all(map(is_reference, column)))


def _named_column(line: int, names: list[str], source: Source) -> int:
    matches = fields.matching(source.attribute, names)
    found = [at for at, name in enumerate(names) if name in matches]
    numbers = [str(at + 1) for at in range(len(names))]
    if len(found) == 1:
        return found[0]
    if source.attribute in numbers:
        return numbers.index(source.attribute)
    raise source.error(
        line,
        f"{'several columns are' if found else 'no column is'} called {quoted(source.attribute)}. "
        f"Set labels.attribute to one of {listed(names)}, or to a column's number.",
    )


def _label_column(line: int, names: list[str], free: list[int], source: Source) -> int:
    candidates = fields.label_candidates(names[at] for at in free)
    if len(candidates) > 1:
        raise source.ambiguous(line, candidates)
    if not candidates:
        raise source.error(
            line,
            f"there are no labels among the columns {listed(names)}. "
            "Add a column called 'label', or set labels.attribute to the one that holds the class.",
        )
    if not fields.names_a_label(candidates[0]):
        source.warn(f"The classes are read from {quoted(candidates[0])}, as nothing else could hold them.")
    return names.index(candidates[0])


def _only_column(line: int, columns: list[list[str]], free: list[int], source: Source) -> int:
    filled = [at for at in free if columns[at]]
    if len(filled) == 1:
        return filled[0]
    if not filled:
        raise source.error(line, "the images have no labels. Add a comma and a class after each.")
    choices = ", ".join(f"{at + 1} (such as {quoted(columns[at][0])})" for at in filled[:12])
    raise source.error(
        line,
        f"there is no header, and the class could be in any of the columns {choices}. Set labels.attribute "
        "to the right number. Several classes for one image (multi-label), or boxes, are the wrong task.",
    )
