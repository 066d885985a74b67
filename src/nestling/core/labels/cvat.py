"""CVAT's XML export for images, where a `tag` labels the whole image."""

from collections.abc import Iterator
from typing import TextIO
from xml.parsers import expat

from nestling.core.labels.extras import Extras
from nestling.core.labels.reading import Skipped
from nestling.core.labels.rows import Row, Source
from nestling.core.labels.text import require_text

_SHAPES = {"box", "polygon", "polyline", "points", "ellipse", "cuboid", "mask", "skeleton", "track"}


def cvat_rows(text: TextIO, source: Source) -> Iterator[Row | Skipped]:
    export = _Export(source)
    while piece := text.read(65_536):
        yield from export.feed(piece)
    yield from export.feed("")
    export.finish()


class _Export:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._extras = Extras(source)
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._open
        self._parser.EndElementHandler = self._close
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype
        self._depth = 0
        self._since_element = 0
        self._image: Row | None = None
        self._done: list[Row] = []
        self._shape: tuple[int, str] | None = None
        self._tagged = False

    def feed(self, piece: str) -> list[Row]:
        require_text(piece, self._parser.CurrentLineNumber, self._source)
        self._since_element += len(piece)
        try:
            self._parser.Parse(piece, not piece)
        except expat.ExpatError as error:
            problem = f"this is not valid XML ({expat.ErrorString(error.code)}). Export it again."
            raise self._source.error(error.lineno, problem) from None
        if self._since_element > self._source.limits.line_length:
            raise self._source.too_long(self._parser.CurrentLineNumber)
        done, self._done = self._done, []
        return done

    def finish(self) -> None:
        if self._shape and not self._tagged:
            line, name = self._shape
            raise self._source.wrong_task(line, f"this CVAT file holds shapes ({name}) and no tags")
        self._extras.finish()

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        line = self._parser.CurrentLineNumber
        if self._depth == 1 and name != "annotations":
            raise self._source.no_labels(line, "the only XML that is read is CVAT's export for images.")
        if self._depth == 2:
            self._since_element = 0
        if self._depth == 2 and name == "image":
            self._source.count_row()
            self._source.note("name", "image")
            self._image = Row(line, attributes.pop("name", ""), "", "tag", free_text=True)
            attributes.pop("task_id", None)
            self._extras.fill(self._image, attributes, labelled=True)
        elif self._depth == 3 and name == "tag" and self._image:
            self._image.tags = (*(self._image.tags or ()), attributes.get("label", ""))
            self._image.free_text, self._tagged = False, True
        elif name in _SHAPES and (self._image or self._depth == 2):
            self._shape = self._shape or (line, name)

    def _close(self, _name: str) -> None:
        self._depth -= 1
        if self._depth == 1 and self._image:
            self._done.append(self._image)
            self._image = None

    def _refuse_doctype(self, *_: object) -> None:
        # CVAT writes none, and one could define entities that expand without end.
        raise self._source.no_labels(
            self._parser.CurrentLineNumber, "a CVAT export has no DOCTYPE. Remove it."
        )
