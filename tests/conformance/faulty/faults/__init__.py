"""The faults, in modules named after the groups of checks. Each module here is loaded."""

from importlib import import_module
from pkgutil import iter_modules

from conformance.faulty.table import FAULTS

__all__ = ["FAULTS"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
