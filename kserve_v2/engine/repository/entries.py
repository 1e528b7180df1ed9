"""Remembers which entries of a repository hold which models, so that a load need read no other."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Set
from pathlib import Path

# A folder that changed more recently may change again and keep the same time.
_SETTLED_SECONDS = 2.0


class Entries:
    """Several threads may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._listed: tuple[int, int] | None = None  # the folder's identity and time then
        self._names: dict[str, Collection[str]] = {}  # by entry
        self._homes: dict[str, set[str]] = defaultdict(set)  # by model
        self._new: set[str] = set()
        self._unreadable: set[str] = set()  # Any of these may yet turn out to hold any model.

    def names(self) -> list[str]:
        with self._lock:
            return list(self._homes)

    def to_read(self, names: Set[str], thorough: bool) -> list[str]:
        """The entries that held these models, and new ones. Raises OSError.

        If it is not `thorough`, its cost does not grow with the repository.
        """
        with self._lock:
            self._list(thorough)
            homes = [entry for name in names for entry in self._homes.get(name, ())]
            same_name = [name for name in names if name in self._names]
            return sorted(self._new.union(homes, same_name, self._unreadable if thorough else ()))

    def record(self, entry: str, names: Collection[str], is_readable: bool) -> None:
        with self._lock:
            self._forget(entry)
            self._names[entry] = names
            for name in names:
                self._homes[name].add(entry)
            if not (names and is_readable):
                self._unreadable.add(entry)

    def _list(self, always: bool) -> None:
        status = self._folder.stat()
        if always or (status.st_ino, status.st_ctime_ns) != self._listed:
            is_settled = time.time() - status.st_ctime > _SETTLED_SECONDS
            entries = set(os.listdir(self._folder))  # noqa: PTH208 - Paths take ten times as long.
            for entry in self._names.keys() - entries:
                self._forget(entry)
            self._new = entries - self._names.keys()
            self._listed = (status.st_ino, status.st_ctime_ns) if is_settled else None

    def _forget(self, entry: str) -> None:
        for name in self._names.pop(entry, ()):
            self._homes[name].discard(entry)
            if not self._homes[name]:
                del self._homes[name]
        self._new.discard(entry)
        self._unreadable.discard(entry)
