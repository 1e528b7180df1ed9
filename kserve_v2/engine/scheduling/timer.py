"""A timer that keeps the earliest of the times that it is given."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self.due = math.inf
        self._ring = ring
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        if due < self.due:
            self.clear()
            self.due = due
            # uvloop counts in whole milliseconds, and would spin on less.
            delay = max(due - monotonic(), 0.001)
            self._handle = asyncio.get_running_loop().call_later(delay, self._go_off)

    def clear(self) -> None:
        self.due = math.inf
        if self._handle:
            self._handle.cancel()

    def _go_off(self) -> None:
        self.due = math.inf
        self._ring()
