"""Finds a handler's entry point by TorchServe's rules, and initializes it."""

import importlib
import inspect
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from kserve_v2 import LoadError

Handle = Callable[[Any, Any], Any]


def import_handler(handler: str, folder: Path) -> ModuleType:
    """`handler` is a file, a module or a built-in handler's name, perhaps with `:function`."""
    name = handler.partition(":")[0].rpartition("/")[2].removesuffix(".py")
    is_packed = (folder / f"{name}.py").exists()
    if not is_packed and name.isidentifier() and find_spec(f"ts.torch_handler.{name}"):
        name = f"ts.torch_handler.{name}"
    return importlib.import_module(name)


def initialize(module: ModuleType, handler: str, context: Any) -> Handle:
    function = handler.partition(":")[2] or "handle"
    handle: Handle | None = getattr(module, function, None)
    if handle is not None:
        _refuse_async(handle, handler)
        handle(None, context)  # This call with no data is how a function is told to load.
        return handle
    classes = [
        each
        for _, each in inspect.getmembers(module, inspect.isclass)
        if each.__module__ == module.__name__ and hasattr(each, "handle")
    ]
    leaves = {each for each in classes if not set(each.__subclasses__()) & set(classes)}
    if len(leaves) != 1:
        raise LoadError(
            f"the handler {handler!r} must define {function}(data, context), or one class with "
            f"that method; it has {len(leaves)} such classes"
        )
    instance: Any = leaves.pop()()
    method: Handle = instance.handle
    _refuse_async(method, handler)
    if hasattr(instance, "initialize"):
        instance.initialize(context)
    return method


def _refuse_async(handle: Handle, handler: str) -> None:
    if inspect.iscoroutinefunction(handle):
        raise LoadError(f"the handler {handler!r} is async, which is not supported; use plain def")
