"""Finds models at URLs, by scanning local copies of them."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from weakref import ref

from kserve_v2.api.source import Layout, ModelSource
from kserve_v2.engine.repository.finder import Finder, Found
from kserve_v2.engine.storage.mirror import Mirror
from kserve_v2.engine.storage.urls import is_url


class RemoteFinder(Finder):
    """A changed model gets a new folder, so the copy that is serving keeps its own files."""

    is_remote = True

    def __init__(
        self, places: Sequence[str | os.PathLike[str]], name: str | None, layout: Layout | None
    ) -> None:
        super().__init__([Path(place) for place in places if not is_url(place)], name, layout)
        self._local = self.paths
        self._mirrors = [Mirror(str(place)) for place in places if is_url(place)]
        self.places += [mirror.url for mirror in self._mirrors]
        self._scanning = threading.Lock()
        self._current: set[Path] = set()
        # Each model's place, with the results of scans that may yet be loaded from it.
        self._handed_out: dict[Path, list[ref[Found]]] = {}
        self._unused: set[Path] = set()

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            for mirror in self._mirrors:
                stack.enter_context(mirror.opened())
            yield

    def scan(self) -> dict[str, Found]:
        with self._scanning:
            began = monotonic()
            self._discard_unused()
            self.paths = self._local + [mirror.refresh(self._current) for mirror in self._mirrors]
            self._current = set()
            models = super().scan()
            self._remember(models, began)
            return models

    def keep_only(self, sources: Iterable[ModelSource]) -> None:
        if not self._scanning.acquire(blocking=False):
            return
        try:
            used = {path for source in sources for path in (source.file, *source.folders) if path}
            used |= {parent for path in used for parent in path.parents}
            self._unused = {
                place
                for place, results in self._handed_out.items()
                if place not in used and place not in self._current
                if not any(result() for result in results)
            }
        finally:
            self._scanning.release()

    def _at(self, path: Path) -> list[tuple[str, Found]]:
        models = super()._at(path)
        if path not in self._local:
            self._current |= {found.place for _, found in models if found.place}
        return models

    def _remember_entries(
        self, path: Path, entries: Mapping[Path, list[tuple[str, Found]]]
    ) -> None:
        """Nothing, so each load scans: only a scan brings the local copies up to date."""

    def _home_of(self, folder: Path) -> Path:
        return folder if folder.parent in self._local else folder.resolve()

    def _remember(self, models: Mapping[str, Found], began: float) -> None:
        for place in self._current:
            self._handed_out[place] = [each for each in self._handed_out.get(place, ()) if each()]
        for found in models.values():
            found.read_at = began
            folders = [folder for source in found.sources for folder in source.folders]
            for place in self._current.intersection([found.place, *folders]):
                self._handed_out[place].append(ref(found))

    def _discard_unused(self) -> None:
        unused, self._unused = self._unused, set()
        for place in unused:
            del self._handed_out[place]
        for mirror in self._mirrors:
            mirror.discard(unused, self._handed_out.keys() | self._current)
