"""A one-line progress bar on standard error."""

import sys
import time
from typing import Self

BAR_WIDTH = 24
SECONDS_BETWEEN_DRAWS = 0.1


class Progress:
    """Shows how far a long step has come. With `enabled=False` it prints nothing.

    >>> with Progress("reading", total=10, enabled=False) as progress:
    ...     progress.advance(4, note="4 rows")
    """

    def __init__(self, title: str, total: float | None, enabled: bool) -> None:
        self.title, self.total, self.enabled = title, total, enabled
        self.done = 0.0
        self._note = ""
        self._drawn_at = -SECONDS_BETWEEN_DRAWS
        self._drawn_width = 0

    def advance(self, amount: float = 1, note: str = "") -> None:
        self.done += amount
        self._note = note
        if self.enabled and time.monotonic() - self._drawn_at >= SECONDS_BETWEEN_DRAWS:
            self._draw()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self.enabled:
            if error_type is None:
                self.total = self.done  # a step that converges early is still complete
            self._draw(end="\n")

    def _draw(self, end: str = "") -> None:
        bar = ""
        if self.total:
            filled = round(BAR_WIDTH * min(self.done / self.total, 1))
            bar = f" [{'#' * filled:.<{BAR_WIDTH}}]"
        line = f"{self.title}{bar} {self._note}"
        print(f"\r{line:<{self._drawn_width}}", end=end, file=sys.stderr, flush=True)
        self._drawn_at, self._drawn_width = time.monotonic(), len(line)
