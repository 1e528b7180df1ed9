"""A model's settings: the keys of `model.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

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
    threads: int = 0
    max_concurrency: int = 1
    retry_failed_batches: bool = True
    vary_headers: tuple[str, ...] = ()
    forward_credentials: bool = False
    isolation: str = "process"
    environment: str = ""
    timeout_ms: float = 300_000
    load_timeout_ms: float = 3_600_000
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


KEYS = tuple(field.name for field in fields(Settings))


def normal_form(checked: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: tuple(v) if isinstance(v, list) else v for key, v in checked.items()}
    if "vary_headers" in values:
        values["vary_headers"] = tuple(name.lower() for name in values["vary_headers"])
    return values
