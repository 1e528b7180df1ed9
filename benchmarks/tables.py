"""Medians of raw records, and Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

Record = dict[str, Any]


def matching(records: list[Record], **wanted: object) -> list[Record]:
    return [each for each in records if wanted.items() <= each.items()]


def distinct(records: list[Record], *keys: str) -> list[Record]:
    """Each combination of those keys' values, in the order of first appearance."""
    seen = dict.fromkeys(tuple(each[key] for key in keys) for each in records)
    return [dict(zip(keys, values, strict=True)) for values in seen]


def median(records: list[Record], figure: str, **wanted: object) -> float | None:
    """None unless every round has the figure: a failed round spoils the rest."""
    values = [each.get(figure) for each in matching(records, **wanted)]
    return statistics.median(values) if values and None not in values else None


def cell(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return "none" if value is None else value
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def table(head: Sequence[str], rows: Iterable[Sequence[float | str | None]], left: int = 1) -> str:
    lines = [f"| {' | '.join(map(cell, row))} |" for row in (head, *rows)]
    lines.insert(1, "|" + "---|" * left + "--:|" * (len(head) - left))
    return "\n".join(lines)


def medians_table(records: list[Record], keys: dict[str, str], figures: dict[str, str]) -> str:
    """A line for each combination of `keys`. Both mappings go from a field to its heading."""
    rows = [
        [*map(str, group.values()), *(median(records, each, **group) for each in figures)]
        for group in distinct(records, *keys)
    ]
    return table([*keys.values(), *figures.values()], rows, left=len(keys))
