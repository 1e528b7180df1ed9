"""The threads that read a repository. Inference never waits for them, nor they for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from kserve_v2.engine.repository.finder import Finder, Found

T = TypeVar("T")

_readers = ThreadPoolExecutor(4, "kserve-v2 repository")
_fetchers = ThreadPoolExecutor(16, "kserve-v2 look-up")


async def read_disk(read: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(_readers.submit(read, *arguments))


async def look_up(finder: Finder, names: set[str]) -> dict[str, Found] | None:
    """It may be a download, which must not hold up the models that are at hand."""
    threads = _fetchers if finder.is_remote else _readers
    return await asyncio.wrap_future(threads.submit(finder.look_up, names))


class SharedScans:
    """One whole scan runs at a time, and all who ask meanwhile share the next."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "kserve-v2 scan")
        self._next: Future[dict[str, Found]] | None = None

    async def scan(self, finder: Finder) -> dict[str, Found]:
        scan = self._next
        if scan is None or scan.running() or scan.done():
            scan = self._next = self._thread.submit(finder.scan)
        try:
            return dict(await asyncio.shield(asyncio.wrap_future(scan)))
        finally:
            if self._next is scan and scan.done():
                self._next = None  # A remote copy is kept while any result points to it.
