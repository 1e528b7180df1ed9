"""Lets a model import the modules beside it."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import machinery
from pathlib import Path
from typing import Any

_one_at_a_time = threading.Lock()


class _SourceOnlyLoader(machinery.SourceFileLoader):
    """Writes no __pycache__ into a model's folder, and trusts none that it finds there."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


@contextmanager
def importable(folders: Sequence[Path], *, shared_process: bool) -> Iterator[None]:
    """Put the folders on the import path.

    Models that share a process often have modules of the same name. There, a model's modules
    are visible only until it has loaded, so that no model gets another's.
    """
    if not folders:
        yield
        return

    def inside(place: object) -> bool:
        if not isinstance(place, str):
            return False
        # A virtual environment may lie in the folder too; its packages are not the model's.
        roots = [Path(entry) for entry in sys.path if Path(place).is_relative_to(entry)]
        return bool(roots) and max(roots, key=lambda root: len(root.parts)) in folders

    def find_in(place: str) -> machinery.FileFinder:
        if not inside(place) or not Path(place).is_dir():
            raise ImportError
        return machinery.FileFinder(
            place,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_SourceOnlyLoader, machinery.SOURCE_SUFFIXES),
        )

    with _one_at_a_time:
        entries = [str(folder) for folder in folders]
        before = set(sys.modules)
        sys.path[:0] = entries
        sys.path_hooks.insert(0, find_in)
        _forget_finders(inside)
        try:
            yield
        finally:
            if shared_process:
                added = {name: sys.modules[name] for name in set(sys.modules) - before}
                for name in [name for name in added if any(map(inside, _places(added[name])))]:
                    del sys.modules[name]
                _forget_finders(inside)
                sys.path_hooks.remove(find_in)
                for entry in entries:
                    sys.path.remove(entry)


def _forget_finders(inside: Any) -> None:
    for place in [place for place in sys.path_importer_cache.copy() if inside(place)]:
        del sys.path_importer_cache[place]


def _places(module: object) -> list[object]:
    attributes = getattr(module, "__dict__", {})
    if file := attributes.get("__file__"):
        return [file]
    spec = attributes.get("__spec__")
    return list(getattr(spec, "submodule_search_locations", None) or ())
