"""Finds the model in a Python file: a Model subclass, a typed function, or a class with one."""

import inspect
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from kserve_v2 import LoadError, Model


def from_file(file: Path) -> Model:
    module = import_file(file)
    classes = {each for each in _classes(module) if issubclass(each, Model) and each is not Model}
    # A class of the file's own comes before one that it imports.
    classes = {each for each in classes if each.__module__ == module.__name__} or classes
    if not classes:
        return from_object(_typed_predict(file, module))
    kind = _only(file, classes)
    try:
        inspect.signature(kind).bind()
    except TypeError:
        raise LoadError(
            f"{file}: {kind.__name__}() must take no arguments; "
            "read settings from self.options in load()"
        ) from None
    model: Model = kind()
    _check_takes_tensors(file, model)
    return model


def from_object(given: Any) -> Model:
    """A typed function as a model; or a class or an object, whose `predict` is one."""
    if isinstance(given, type) and issubclass(given, Model):
        return given()
    # Only such a model pays for importing pydantic.
    from kserve_v2_adapters.frameworks.python.function import function_model

    return function_model(given)


def _check_takes_tensors(file: Path, model: Model) -> None:
    """Its author may have mixed the two ways to write a model."""
    hints = list(getattr(model.predict, "__annotations__", {}).items())[:1]
    is_typed = any(name != "return" and hint in (str, int, float, bytes) for name, hint in hints)
    if is_typed and type(model).execute is Model.execute:
        raise LoadError(
            f"{file}: the predict of a Model takes (inputs, context); for typed arguments, "
            f"write class {type(model).__name__} with no base"
        )


def _typed_predict(file: Path, module: ModuleType) -> Any:
    if callable(function := getattr(module, "predict", None)):
        return function
    own = {each for each in _classes(module) if each.__module__ == module.__name__}
    if classes := {each for each in own if callable(getattr(each, "predict", None))}:
        return _only(file, classes)
    raise LoadError(
        f"{file} has no model; write a function predict, or define a subclass of kserve_v2.Model"
    )


def _classes(module: ModuleType) -> list[type]:
    return [value for value in vars(module).values() if isinstance(value, type)]


def _only(file: Path, classes: set[type]) -> type:
    """A subclass comes before its base."""
    bases = {base for each in classes for base in each.__mro__[1:]}
    if len(leaves := classes - bases) > 1:
        names = ", ".join(sorted(each.__name__ for each in leaves))
        raise LoadError(f"{file} has several models ({names}); give each a folder of its own")
    return leaves.pop()


def import_file(file: Path) -> ModuleType:
    """Run a file as a module, under its own name unless another module has that."""
    if not file.is_file():
        raise LoadError(f"{file} has no model.py; add one")
    name = file.stem.replace(".", "_")
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.origin != str(file):
        name, spec = f"kserve_v2_model_{name}", None
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__spec__ = str(file), spec
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
