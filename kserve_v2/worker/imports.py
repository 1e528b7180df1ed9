"""Lets a model import the modules beside it."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

_one_at_a_time = threading.Lock()


class _SourceOnlyLoader(machinery.SourceFileLoader):
    """Writes no __pycache__ into a model's folder, and trusts none that it finds there."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


class ModelImports:
    """Puts a model's folders on the import path.

    Models that share a process often have modules of the same name. There, one model's modules
    are visible at a time, and only while it loads, so that no model gets another's.
    """

    def __init__(self, folders: Sequence[Path], *, shared_process: bool) -> None:
        self._folders = folders
        self._takes_turns = shared_process and bool(folders)
        self._changing = threading.Lock()
        self._has_turn = self._is_over = False
        self._hidden: dict[str, ModuleType] = {}

    def open(self) -> None:
        if self._takes_turns:
            _one_at_a_time.acquire()
            with self._changing:
                if self._is_over:
                    _one_at_a_time.release()
                    return
                self._has_turn, self._before = True, set(sys.modules)
                sys.modules.update(self._hidden)
                self._show()
        elif self._folders:
            self._show()

    def close(self) -> None:
        """The load has ended, or has been given up. Any thread may say so."""
        self._is_over = True
        self._end_turn()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Another model may load meanwhile."""
        had_turn = self._end_turn()
        try:
            yield
        finally:
            if had_turn:
                self.open()

    def _show(self) -> None:
        sys.path[:0] = map(str, self._folders)
        sys.path_hooks.insert(0, self._find_in)
        if self._takes_turns:
            _forget_finders(self._inside)
        else:  # A look at every finder would copy a page of the template's for each.
            for folder in self._folders:
                sys.path_importer_cache.pop(str(folder), None)

    def _end_turn(self) -> bool:
        with self._changing:
            if not self._has_turn:
                return False
            self._has_turn = False
            try:
                added = {name: sys.modules[name] for name in set(sys.modules) - self._before}
                own = [name for name in added if any(map(self._inside, _places(added[name])))]
                self._hidden = {name: sys.modules.pop(name) for name in own}
                _forget_finders(self._inside)
                sys.path_hooks.remove(self._find_in)
                for folder in self._folders:
                    sys.path.remove(str(folder))
            finally:
                _one_at_a_time.release()
            return True

    def _inside(self, place: object) -> bool:
        if not isinstance(place, str):
            return False
        # A virtual environment may lie in the folder too; its packages are not the model's.
        roots = [Path(entry) for entry in sys.path if Path(place).is_relative_to(entry)]
        return bool(roots) and max(roots, key=lambda root: len(root.parts)) in self._folders

    def _find_in(self, place: str) -> machinery.FileFinder:
        if not self._inside(place) or not Path(place).is_dir():
            raise ImportError
        return machinery.FileFinder(
            place,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_SourceOnlyLoader, machinery.SOURCE_SUFFIXES),
        )


def _forget_finders(inside: Any) -> None:
    for place in [place for place in sys.path_importer_cache.copy() if inside(place)]:
        del sys.path_importer_cache[place]


def _places(module: object) -> list[object]:
    attributes = getattr(module, "__dict__", {})
    if file := attributes.get("__file__"):
        return [file]
    spec = attributes.get("__spec__")
    return list(getattr(spec, "submodule_search_locations", None) or ())
