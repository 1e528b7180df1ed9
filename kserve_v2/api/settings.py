"""A model's settings: the keys of `model.toml`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from kserve_v2.protocol.errors import LoadError, listed, quoted, suggestion

ASYNC_CONCURRENCY = 64


@dataclass(frozen=True)
class Settings:
    """The settings in force: these defaults, then the class's attributes, then the file."""

    max_batch_size: int = 0
    max_delay_ms: float = 0
    merge_requests: bool = True
    oversize: str = "split"
    preferred_batch_sizes: tuple[int, ...] = ()
    pad_to_multiple: int = 8
    pad_inputs: Mapping[str, float] = field(default_factory=dict)
    trim_outputs: tuple[str, ...] = ()
    instances: int = 1
    max_concurrency: int = 1
    retry_failed_batches: bool = True
    vary_headers: tuple[str, ...] = ()
    forward_credentials: bool = False
    isolation: str = "process"
    timeout_ms: float = 300_000
    response_cache: bool = False

    max_queue_size: int = 1024
    queue_timeout_ms: float = 30_000
    on_queue_timeout: str = "refuse"
    allow_timeout_override: bool = True
    priority_levels: int = 0
    default_priority: int = 0
    priority_queues: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    sequences: bool = False
    max_sequences: int = 1024
    sequence_idle_ms: float = 60_000

    def level_of(self, priority: int) -> int:
        """A priority that the model does not have gets its default, or else its lowest."""
        if 0 < priority <= self.priority_levels:
            return priority
        return min(self.default_priority or self.priority_levels, self.priority_levels)

    def by_level(self) -> dict[int, "Settings"]:
        """The settings of each priority level that has a queue policy of its own."""
        return {int(level): replace(self, **own) for level, own in self.priority_queues.items()}


_TYPES = {field.name: field.type for field in fields(Settings)}
_MAY_BE_ZERO = ("max_batch_size", "priority_levels", "default_priority")
_CHOICES = {
    "isolation": ("process", "thread"),
    "oversize": ("split", "refuse", "whole"),
    "on_queue_timeout": ("refuse", "delay"),
}
_QUEUE_KEYS = ("max_queue_size", "queue_timeout_ms", "on_queue_timeout", "allow_timeout_override")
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
        checked[key] = _normal(key, value)
    return checked


def _normal(key: str, value: Any) -> Any:
    if key == "vary_headers":
        return tuple(name.lower() for name in value)
    if key == "priority_queues":
        return {str(level): check_settings(own) for level, own in value.items()}
    return tuple(value) if isinstance(value, list) else value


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
    if key in _CHOICES:
        return None if value in _CHOICES[key] else " or ".join(map(quoted, _CHOICES[key]))
    if key == "priority_queues":
        valid = isinstance(value, Mapping) and all(
            str(level).isdecimal() and isinstance(own, Mapping) and set(own) <= set(_QUEUE_KEYS)
            for level, own in value.items()
        )
        return None if valid else f"tables like [priority_queues.1], of {listed(_QUEUE_KEYS)}"
    if key == "pad_inputs":
        valid = isinstance(value, Mapping) and all(type(v) in (int, float) for v in value.values())
        return None if valid else "a table of the numbers to pad with, like {input_ids = 0}"
    is_list = isinstance(value, list | tuple)
    if key == "preferred_batch_sizes":
        valid = is_list and all(type(size) is int and size > 0 for size in value)
        return None if valid else "a list of row counts, like [4, 8]"
    valid = is_list and all(type(name) is str for name in value)
    return None if valid else 'a list of names, like ["x-tenant"]'
