"""The points on which servers of this protocol disagree, and their clients depend on it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Dialect:
    """How a model answers. Its layout chooses; the defaults are our own."""

    # "strict": null and "Infinity"; "tokens": bare NaN and Infinity; "null": null for all.
    non_finite: Literal["strict", "tokens", "null"] = "strict"
    # Whether gRPC replies are raw even when the request was typed.
    always_raw: bool = False
    # Whether a part batch always waits out max_delay_ms, and not only while company is likely.
    fixed_delay: bool = False
    # How far a stream may run ahead of its reader, for models that do not expect to be paused.
    stream_buffer_bytes: int = 0
