"""A timer that keeps the earliest of the times that it is given."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic


class Timer:
    def __init__(self, callback: Callable[[], None]) -> None:
        self.due = math.inf
        self._callback = callback
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        if due < self.due:
            self.clear()
            self.due = due
            # uvloop counts in whole milliseconds, and would spin on less.
            delay = max(due - monotonic(), 0.001)
            self._handle = asyncio.get_running_loop().call_later(delay, self._fire)

    def clear(self) -> None:
        self.due = math.inf
        if self._handle:
            self._handle.cancel()

    def _fire(self) -> None:
        self.due = math.inf
        self._callback()
