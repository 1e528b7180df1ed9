"""Reads the numbers of a CSV file. Its other numbers say what a point or a comma means."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_NUMBER = re.compile(r"([+-]?)([0-9]*(?:[.,' ][0-9]{3})*)(?:([.,])([0-9]*))?([eE][+-]?[0-9]{1,4})?")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[0-9]+|[1-9][0-9]{0,2}([.,' ])[0-9]{3}(?:\1[0-9]{3})*|")
_SPELLINGS: dict[int, str | int] = {
    **str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})
}
_SPELLINGS |= {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # full-width forms
_CURRENCY = "$€£ "
_OWED = ("-$", "-€", "-£")
_INFINITIES = {"inf": math.inf, "infinity": math.inf, "-inf": -math.inf, "-infinity": -math.inf}


def tidy(cell: str) -> str:
    """Without a currency sign, and with an accountant's (5) or 5- as -5."""
    if not cell.isascii():
        cell = cell.translate(_SPELLINGS)
    cell = cell.strip(_CURRENCY).lower()
    if len(cell) > 1 and (cell[0] + cell[-1] == "()" or cell[-1] == "-" or cell[:2] in _OWED):
        amount = cell[1:-1] if cell[-1] == ")" else cell[:-1] if cell[-1] == "-" else cell[1:]
        return "-" + amount.strip(_CURRENCY)
    return cell


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell can only be using as its decimal mark."""
    marks: set[str] = set()
    for cell in cells:
        if "." in cell or "," in cell:
            possible = [mark for mark in ".," if read_number(cell, mark) is not None]
            marks.update(possible if len(possible) == 1 else ())
    return marks


def is_ambiguous(cell: str) -> bool:
    return bool(_EITHER_WAY.fullmatch(cell))


def read_number(cell: str, mark: str) -> int | float | None:
    """None if it is not a number with this decimal mark. A whole number is exact."""
    if cell in _INFINITIES:
        return _INFINITIES[cell]
    if len(cell) > 400 or not _NUMBER.fullmatch(cell):
        return None
    digits, _, exponent = cell.lstrip("+-").partition("e")
    whole, _, fraction = digits.partition(mark)
    if not (whole or fraction) or not _GROUPED.fullmatch(whole) or not (fraction or "0").isdigit():
        return None
    sign = "-" if cell[0] == "-" else ""
    text = f"{sign}{re.sub('[^0-9]', '', whole)}.{fraction}0e{exponent or 0}"
    value = float(text)
    if not value.is_integer() or abs(value) > 1 << 64:
        return value if math.isfinite(value) else None
    exact = Decimal(text)
    return int(exact) if exact == int(exact) else value
