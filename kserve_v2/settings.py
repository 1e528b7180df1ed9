"""A model's settings: the keys of `model.toml`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from kserve_v2.protocol.errors import LoadError, quoted, suggestion

ASYNC_CONCURRENCY = 64


@dataclass(frozen=True)
class Settings:
    """The settings in force: these defaults, then the class's attributes, then the file."""

    max_batch_size: int = 0
    max_delay_ms: float = 0
    instances: int = 1
    max_concurrency: int = 1
    retry_failed_batches: bool = True
    vary_headers: tuple[str, ...] = ()
    forward_credentials: bool = False
    isolation: str = "process"
    max_queue_size: int = 1024
    queue_timeout_ms: float = 30_000
    timeout_ms: float = 300_000


_TYPES = {field.name: field.type for field in fields(Settings)}
_MAY_BE_ZERO = ("max_batch_size",)
KEYS = tuple(_TYPES)


def check_settings(values: Mapping[str, Any], also_known: tuple[str, ...] = ()) -> dict[str, Any]:
    """The values in their normal form. Raises LoadError for an unknown key or a bad value."""
    checked = {}
    for key, value in values.items():
        if key not in _TYPES:
            hint = suggestion(key.lower(), KEYS + also_known)
            raise LoadError(f"unknown key {quoted(key)}; {hint} (a model's own go under [options])")
        if wanted := _fault(key, value):
            raise LoadError(f"{key} must be {wanted}, got {quoted(value)}")
        checked[key] = tuple(name.lower() for name in value) if key == "vary_headers" else value
    return checked


def _fault(key: str, value: Any) -> str | None:
    """What the value should have been, if it is not."""
    kind = _TYPES[key]
    if kind is bool:
        return None if type(value) is bool else "true or false"
    if kind is int:
        least = 0 if key in _MAY_BE_ZERO else 1
        return None if type(value) is int and value >= least else f"a whole number from {least}"
    if kind is float:
        valid = type(value) in (int, float) and 0 <= value < math.inf
        return None if valid else "a number of milliseconds, from 0"
    if key == "isolation":
        return None if value in ("process", "thread") else '"process" or "thread"'
    valid = isinstance(value, list | tuple) and all(type(name) is str for name in value)
    return None if valid else 'a list of header names, like ["x-tenant"]'
