"""Checks that every adapter makes before it opens a model file."""

import difflib
import importlib
import os
from collections.abc import Mapping
from typing import Any

from kserve_v2 import LoadError


def require(module: str, *, extra: str, packages: str) -> Any:
    """Import a framework, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LoadError(
            f"cannot import {module} ({error}); "
            f"install the {extra} extra, or: pip install {packages}"
        ) from None


def check_options(options: Mapping[str, Any], known: Mapping[str, type]) -> None:
    """Hold model.toml's [options] against the names and types that an adapter takes."""
    for name, value in options.items():
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f'did you mean "{nearest[0]}"?' if nearest else f"choose from {', '.join(known)}"
            raise LoadError(f'unknown option "{name}" in [options]; {hint}')
        if not isinstance(value, known[name]) or (type(value) is bool and known[name] is not bool):
            wanted = _TOML_NAMES.get(known[name], known[name].__name__)
            raise LoadError(f'option "{name}" in [options] must be {wanted}, got {value!r}')


def thread_count(options: Mapping[str, Any]) -> int:
    """0 is every core. Some runtimes count the host's cores, and ignore this worker's share."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    threads: int = options.get("threads", int(share) if share.isdecimal() else 0)
    if not 0 <= threads <= 4096:
        raise LoadError(f'option "threads" must be from 0 (every core) to 4096, got {threads}')
    return threads


_TOML_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "text",
    list: "a list",
    Mapping: "a table",
}
