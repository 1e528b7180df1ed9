"""Bounds the memory of unary requests that are still arriving.

gRPC's core holds their bytes, and says nothing until a message is whole. So we go by the
growth of the process while there are such calls.
"""

import asyncio
import mmap
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Protocol

from kserve_v2.engine.uploads import too_many_uploads
from kserve_v2.protocol.errors import ServingError, TimedOut

_LOOK_EVERY = 0.02


class Upload(Protocol):
    @property
    def awaits_message(self) -> bool: ...

    def finish(self, outcome: ServingError) -> None: ...


class SlowUploads:
    def __init__(self, most_bytes: int, largest: int, most_seconds: float) -> None:
        # The process grows for other reasons too, and this many cannot overfill the room.
        self._always_read = max(2, most_bytes // largest)
        self._most_bytes = most_bytes
        self._most_seconds = most_seconds
        self._since: dict[Upload, float] = {}
        self._before = 0

    def add(self, call: Upload) -> None:
        if not self._since:
            self._before = _resident_bytes()
            asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look)
        self._since[call] = monotonic()

    def _look(self) -> None:
        for call, since in self._since.items():
            if call.awaits_message and monotonic() - since > self._most_seconds:
                call.finish(
                    TimedOut(f"the request did not arrive in {self._most_seconds:g} seconds")
                )
        self._since = {call: since for call, since in self._since.items() if call.awaits_message}
        extra = list(self._since)[self._always_read :]
        if extra and _resident_bytes() - self._before > self._most_bytes:
            for call in extra:
                call.finish(too_many_uploads())
        if self._since:
            asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look)


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
