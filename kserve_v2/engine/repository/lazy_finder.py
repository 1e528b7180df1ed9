"""Finds models that load on demand. A scan gives their names, and a look-up reads one."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import monotonic
from weakref import WeakValueDictionary

from kserve_v2.api.source import Layout, ModelSource
from kserve_v2.engine.repository.finder import Finder, Found, named_faults
from kserve_v2.engine.storage.lazy_mirror import LazyMirror
from kserve_v2.engine.storage.urls import is_url
from kserve_v2.protocol.errors import LoadError

_NOT_READ = Found(None)


class LazyFinder(Finder):
    """A model at a URL has the name of its folder there, and is downloaded by its look-up."""

    def __init__(
        self, places: Sequence[str | os.PathLike[str]], name: str | None, layout: Layout | None
    ) -> None:
        super().__init__([Path(place) for place in places if not is_url(place)], name, layout)
        endings = {ending for each in self._foreign for ending in getattr(each, "file_endings", ())}
        self._mirrors = [LazyMirror(str(place), endings) for place in places if is_url(place)]
        if self._mirrors and name:
            raise LoadError("--name is for one model, but on demand a URL names a repository")
        self.places += [mirror.url for mirror in self._mirrors]
        self.is_remote = bool(self._mirrors)
        self._lock = threading.Lock()
        self._handed_out: WeakValueDictionary[int, Found] = WeakValueDictionary()
        self._in_use: tuple[set[Path], float] = set(), 0.0  # and when

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            for mirror in self._mirrors:
                stack.enter_context(mirror.opened())
            yield

    def keep_only(self, sources: Iterable[ModelSource]) -> None:
        if self._mirrors:
            with self._lock:
                pending = [s for found in self._handed_out.values() for s in found.sources]
            used = [p for s in (*sources, *pending) for p in (s.file, *s.folders) if p]
            self._in_use = {folder for path in used for folder in path.parents}, monotonic()

    def scan(self) -> dict[str, Found]:
        """After the first, it reads only entries that are new or had no readable model."""
        names: list[str] = []
        if self._has_repositories:
            with named_faults():
                self._read_entries(set(), thorough=True)
            names += [name for entries in self._entries.values() for name in entries.names()]
        else:
            names += super().scan()
        for mirror in self._mirrors:
            mirror.discard(*self._in_use)
            names += mirror.list()
        return dict.fromkeys(names, _NOT_READ)

    def look_up(self, names: Set[str]) -> dict[str, Found]:
        """Those of these models that exist. It scans no repository for the others."""
        began, models = monotonic(), self._local(names)
        for name in names - models.keys():
            if mirror := next((each for each in self._mirrors if each.has(name)), None):
                models[name] = found = self._download(mirror, name)
                found.read_at = began
                with self._lock:
                    self._handed_out[id(found)] = found
        return models

    def peek(self, name: str) -> Found | None:
        is_listed = any(mirror.has(name) for mirror in self._mirrors)
        return _NOT_READ if is_listed else self._local({name}).get(name)

    def _local(self, names: Set[str]) -> dict[str, Found]:
        if not self._has_repositories:  # A path is one model, which is quickly read.
            models = super().scan()
            if not self._has_repositories:
                return {name: models[name] for name in names & models.keys()}
        with named_faults():
            return self._read_entries(names, thorough=False)

    def _download(self, mirror: LazyMirror, name: str) -> Found:
        try:
            copy = mirror.fetch(name)
        except LoadError as error:
            return Found(None, error=str(error))
        fault = f"{mirror.url} has a folder {name}, but it holds no model of that name"
        return dict(self._read_entry(copy)).get(name) or Found(copy, error=fault)

    def _skim(self, entry: Path) -> list[tuple[str, Found]]:
        """Only a layout's own files can give a model another name than its folder's."""
        with suppress(OSError):
            if not self._name and entry.name[0] not in "._" and _has_only_model_files(str(entry)):
                return [(entry.name, _NOT_READ)]
        return self._read_entry(entry)


def _has_only_model_files(folder: str, is_version: bool = False) -> bool:
    with os.scandir(folder) as entries:
        verdicts = [
            each.name.startswith("model.")
            or (not is_version and each.name.isdigit() and _has_only_model_files(each.path, True))
            for each in entries
        ]
    return bool(verdicts) and all(verdicts)
