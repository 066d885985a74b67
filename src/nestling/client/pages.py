"""Pages that are served in the background, for as long as this process lives."""

import atexit
from collections.abc import Callable
from html import escape
from typing import Self

from nestling.core.results import Result


class Pages(Result):
    """Closing it, or leaving its `with` block, stops the server, if it is one that this process started."""

    url: str
    _wait: Callable[[], object] | None = None
    _close: Callable[[], object] | None = None

    def served_by(self, wait: Callable[[], object], close: Callable[[], object]) -> Self:
        self._wait, self._close = wait, close
        atexit.register(self.close)
        return self

    @property
    def serving(self) -> bool:
        return self._close is not None

    def wait(self) -> None:
        """Serve until the process is interrupted."""
        if self._wait and self.serving:
            self._wait()

    def close(self) -> None:
        close, self._close = self._close, None
        if close:
            close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return f'<a href="{escape(self.url)}" target="_blank" rel="noreferrer">{escape(self.url)}</a>'
