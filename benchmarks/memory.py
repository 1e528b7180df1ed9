"""Reads a server's memory quickly enough to catch a peak that lasts milliseconds."""

import re
import time
from contextlib import suppress
from pathlib import Path

from servers import Started

FAMILY_REFRESH_SECONDS = 0.05


class Gauge:
    """Private memory of every process, plus shared memory counted once."""

    def __init__(self, server: Started) -> None:
        self._server = server
        self._folders: list[Path] = []
        self._shared_files: list[Path] = []
        self._refreshed = float("-inf")

    def bytes(self) -> int:
        if time.monotonic() > self._refreshed + FAMILY_REFRESH_SECONDS:
            self._refresh()
        private = most_mapped = 0
        allocated: dict[int, int] = {}
        for folder in self._folders:
            with suppress(OSError):  # a process may end, or close a file, at any time
                sizes = dict(re.findall(r"Rss(\w+):\s+(\d+)", (folder / "status").read_text()))
                private += int(sizes.get("Anon", 0)) * 1024
                most_mapped = max(most_mapped, int(sizes.get("Shmem", 0)) * 1024)
        for link in self._shared_files:
            with suppress(OSError):
                status = link.stat()
                allocated[status.st_ino] = status.st_blocks * 512
        # A shared file can hold pages that nobody maps, and a mapping can outlive its file.
        return private + max(most_mapped, sum(allocated.values()))

    def _refresh(self) -> None:
        self._folders = [Path(f"/proc/{each.pid}") for each in self._server.family()]
        self._shared_files = []
        for link in [link for folder in self._folders for link in folder.glob("fd/*")]:
            with suppress(OSError):
                if str(link.readlink()).startswith(("/memfd:", "/dev/shm/")):
                    self._shared_files.append(link)
        self._refreshed = time.monotonic()
