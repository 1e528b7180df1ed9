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
