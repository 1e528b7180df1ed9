"""Decides which models to unload. It has no clock, and measures nothing."""

from collections.abc import Iterable
from typing import NamedTuple


class Resident(NamedTuple):
    name: str
    size: int
    last_used: float
    must_stay: bool  # It is pinned, has work open, or is a step of an ensemble that must stay.


def to_free(residents: Iterable[Resident], wanted: int) -> list[str] | None:
    """The least recently used that free so many bytes. None if all that can go are too few."""
    chosen = []
    for each in sorted(residents, key=lambda each: each.last_used):
        if wanted > 0 and each.size and not each.must_stay:
            chosen.append(each.name)
            wanted -= each.size
    return chosen if wanted <= 0 else None


def unused_since(residents: Iterable[Resident], time: float) -> list[str]:
    return [each.name for each in residents if each.last_used <= time and not each.must_stay]
