"""Bounds the memory of replies that their callers have yet to read, over all connections."""

import asyncio
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

# Past the first, readers that have stalled are dropped. Past the second, the slowest are too.
USUAL_BYTES, MOST_BYTES = 256 << 20, 1 << 30
STALL_SECONDS, _LEAST_PROGRESS = 0.5, 64 << 10


class Reader(Protocol):
    """A connection, or one stream of it."""

    def bytes_sent(self) -> int:
        """A count that grows as the caller reads."""

    def drop(self) -> None:
        """End it now, and free its replies."""


@dataclass
class _Share:
    size: int
    sent: int
    since: float  # when it last made progress


class UnsentReplies:
    def __init__(self) -> None:
        self._shares: dict[Reader, _Share] = {}
        self._held = 0
        self._timer: asyncio.TimerHandle | None = None

    def hold(self, reader: Reader, size: int) -> None:
        """Say how many bytes wait for this reader now. No reader is dropped during this call."""
        share = self._shares.pop(reader, None) or _Share(0, reader.bytes_sent(), monotonic())
        self._held += size - share.size
        if size:
            share.size, self._shares[reader] = size, share
        if self._held > USUAL_BYTES and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(STALL_SECONDS / 10, self._look)

    def _look(self) -> None:
        now = monotonic()
        for reader, share in self._shares.items():
            if (sent := reader.bytes_sent()) - share.sent >= _LEAST_PROGRESS:
                share.sent, share.since = sent, now
        # The last one is spared: a single reply may be larger than either bound.
        for reader, share in sorted(self._shares.items(), key=lambda each: each[1].since)[:-1]:
            if self._held > (USUAL_BYTES if now - share.since > STALL_SECONDS else MOST_BYTES):
                self.hold(reader, 0)
                reader.drop()
        self._timer = None
        if self._held > USUAL_BYTES:
            self._timer = asyncio.get_running_loop().call_later(STALL_SECONDS / 10, self._look)
