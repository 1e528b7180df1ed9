"""Writes lines to a pipe, socket or terminal without ever waiting for its reader."""

import atexit
import os
import select
import stat
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TextIO

MAX_WAITING_BYTES = 1 << 20
_PATIENCE_SECONDS, _MOST_EXIT_SECONDS = 2.0, 10.0


class LineWriter:
    """Lines that the reader is not ready for wait for a thread, or past a bound are dropped."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self.notice: Callable[[int], bytes] | None = None  # the line that reports a gap
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()  # The first is being written.
        self._bytes = self._unreported = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, line: bytes) -> None:
        with self._changed:
            if not self._lines:
                # At once where the system can, so that a crash does not take the last line.
                with suppress(OSError, AttributeError, NotImplementedError):
                    line = line[os.pwritev(self._descriptor, [line], -1, os.RWF_NOWAIT) :]
            elif self._unreported or self._bytes + len(line) > MAX_WAITING_BYTES:
                self.dropped += 1
                self._unreported += 1
                return
            if line:
                self._add(line)

    def drain(self) -> None:
        """Wait for the reader, as long as it keeps reading."""
        give_up_at = monotonic() + _MOST_EXIT_SECONDS
        with self._changed:
            while self._lines and monotonic() < give_up_at:
                if not self._changed.wait(_PATIENCE_SECONDS):
                    return

    def _add(self, line: bytes) -> None:
        self._lines.append(line)
        self._bytes += len(line)
        self._changed.notify_all()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="kserve-v2 log", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
            is_written = self._send(self._lines[0])
            with self._changed:
                self._bytes -= len(self._lines.popleft())
                self.dropped += not is_written
                if self._unreported and self._bytes <= MAX_WAITING_BYTES // 2:
                    if self.notice:
                        self._add(self.notice(self._unreported))
                    self._unreported = 0
                self._changed.notify_all()

    def _send(self, line: bytes) -> bool:
        while line:
            try:
                line = line[os.write(self._descriptor, line) :]
            except BlockingIOError:  # Whoever made the pipe may have made it non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True


# By file, so that standard output and error keep their order when they are one pipe.
_writers: dict[tuple[int, int], LineWriter] = {}
os.register_at_fork(after_in_child=_writers.clear)


def writer_for(stream: TextIO) -> LineWriter | None:
    """None for a plain file, or a stream in memory: those wait for no reader."""
    try:
        status = os.fstat(descriptor := stream.fileno())
    except (OSError, ValueError, AttributeError):
        return None
    if stat.S_ISREG(status.st_mode):
        return None
    key = status.st_dev, status.st_ino
    return _writers.get(key) or _writers.setdefault(key, LineWriter(os.dup(descriptor)))


def dropped_lines() -> int:
    return sum(writer.dropped for writer in list(_writers.values()))


@atexit.register
def _drain() -> None:
    for writer in list(_writers.values()):
        writer.drain()
