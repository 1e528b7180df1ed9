"""Answers imports of MLServer's packages with our own, in a worker."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

INTERFACE = f"{__package__}.interface"
RUNTIMES = f"{__package__}.runtimes"
SUPPLIED = (
    "kserve-v2 supplies what custom runtimes use: mlserver.MLModel, register and log, and the "
    "modules batching, codecs, errors, handlers, logging, metrics, model, rest.requests, "
    "rest.responses, settings, types and utils"
)


def install() -> None:
    """Take over these imports, even where MLServer is installed."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, *inner = name.split(".")
        if package == "mlserver":
            ours = ".".join([INTERFACE, *inner])
            if not _exists(ours):
                raise ModuleNotFoundError(f"{name} is not available; {SUPPLIED}", name=name)
            return ModuleSpec(name, _SameModule(ours))
        if package.startswith("mlserver_"):
            ours = f"{RUNTIMES}.{package.removeprefix('mlserver_')}"
            # A missing class must stay an ImportError, and not turn into a submodule.
            if name.islower() and _exists(ours):
                return ModuleSpec(name, _CopyOfModule(ours), is_package=inner in ([], ["codecs"]))
        return None


def _exists(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:
        return False


class _SameModule(Loader):
    """One module under two names, so that its classes and registries exist once."""

    def __init__(self, ours: str) -> None:
        self._ours = ours

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._ours)


class _CopyOfModule(Loader):
    """A module that only reads ours: importing `mlserver_x.x` must not rebind `x` there."""

    def __init__(self, ours: str) -> None:
        self._ours = ours

    def exec_module(self, module: ModuleType) -> None:
        names = vars(import_module(self._ours))
        vars(module).update({name: names[name] for name in names if not name.startswith("__")})
