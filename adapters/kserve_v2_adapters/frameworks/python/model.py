"""Serves the Model subclass in a Python file."""

import inspect
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from kserve_v2 import LoadError, Model


def from_file(file: Path) -> Model:
    module = import_file(file)
    classes = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Model) and value is not Model
    }
    # A class of the file's own comes before one that it imports, and a subclass before its base.
    classes = {each for each in classes if each.__module__ == module.__name__} or classes
    leaves = [each for each in classes if not classes.intersection(each.__mro__[1:])]
    if not leaves:
        raise LoadError(f"{file} has no model; define a subclass of kserve_v2.Model in it")
    if len(leaves) > 1:
        names = ", ".join(sorted(each.__name__ for each in leaves))
        raise LoadError(f"{file} has several models ({names}); give each a folder of its own")
    try:
        inspect.signature(leaves[0]).bind()
    except TypeError:
        raise LoadError(
            f"{file}: {leaves[0].__name__}() must take no arguments; "
            "read settings from self.options in load()"
        ) from None
    return leaves[0]()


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
