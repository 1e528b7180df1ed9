"""Calls to a remote that can be given up at once, however it stalls."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from kserve_v2.engine.storage.remote import File, Listing, Remote

log = logging.getLogger("kserve_v2")
T = TypeVar("T")
_FILES_AT_ONCE = 8
_PROGRESS_SECONDS = 5


class Transfer:
    """One listing, and the downloads that follow from it."""

    def __init__(self, url: str, remote: Remote, stopped: threading.Event) -> None:
        self._url = url
        self._remote = remote
        self._stopped = stopped
        self._is_over = False

    def listing(self) -> Listing:
        listing = _in_background(self._remote.list)
        self._wait([listing], lambda: f"waiting for the list of files in {self._url}")
        return listing.result()

    def download(self, files: Mapping[Path, File]) -> None:
        """Into folders that exist. Returns only if every file came whole."""
        queue, received, began = deque(files), dict.fromkeys(files, 0), monotonic()
        total = sum(file.size for file in files.values())
        amount = f"{len(files)} file{'' if len(files) == 1 else 's'} ({total / 1e6:.1f} MB)"

        def work() -> None:
            with suppress(IndexError):
                while not self._is_over:
                    path = queue.popleft()
                    self._fetch(files[path], path, received)

        def progress() -> str:
            done = sum(received.values())
            return f"downloading {self._url}: {done / 1e6:.1f} of {total / 1e6:.1f} MB"

        log.info("downloading %s from %s", amount, self._url)
        try:
            self._wait([_in_background(work) for _ in range(_FILES_AT_ONCE)], progress)
        finally:
            self._is_over = True
        for path, file in files.items():
            if (size := path.stat().st_size) != file.size:
                raise OSError(f"{path.name} came with {size} bytes, not {file.size}")
        log.info("downloaded %s from %s in %.1f s", amount, self._url, monotonic() - began)

    def _fetch(self, file: File, path: Path, received: dict[Path, int]) -> None:
        def progress(size: int) -> None:
            if self._is_over:
                raise InterruptedError("the download was given up")
            received[path] = max(received[path], min(size, file.size))

        if file.size:
            self._remote.fetch(file, path, progress)
        else:
            path.touch()
        progress(file.size)

    def _wait(self, calls: list[Future[Any]], progress: Callable[[], str]) -> None:
        told = monotonic()
        while not self._stopped.is_set():
            done, running = wait(calls, timeout=0.1, return_when=FIRST_EXCEPTION)
            for call in done:
                call.result()
            if not running:
                return
            if monotonic() - told >= _PROGRESS_SECONDS:
                told = monotonic()
                log.info("%s", progress())
        raise InterruptedError("the server is stopping")


def _in_background(work: Callable[[], T]) -> Future[T]:
    """An executor's threads would hold up the exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # A panic in Rust is no Exception.
            outcome.set_exception(error if isinstance(error, Exception) else OSError(str(error)))

    threading.Thread(target=run, name="kserve-v2-download", daemon=True).start()
    return outcome
