"""Reads the numbers of a CSV file: plain ones in bulk, and each other spelling once."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import orjson

# What pandas reads as missing. Among numbers, the letter case does not matter.
MISSING_TEXT = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None", "NaN"}
    | {"nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
MISSING = frozenset(map(str.lower, MISSING_TEXT))
_NUMBER = re.compile(r"([+-]?)([0-9]*(?:[.,' ][0-9]{3})*)(?:([.,])([0-9]*))?([eE][+-]?[0-9]{1,4})?")
_EITHER_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_GROUPED = re.compile(r"[0-9]+|[1-9][0-9]{0,2}([.,' ])[0-9]{3}(?:\1[0-9]{3})*|")
_SPELLINGS: dict[int, str | int] = {
    **str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})
}
_SPELLINGS |= {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # full-width forms
_CURRENCY = "$€£ "
_OWED = ("-$", "-€", "-£")
_INFINITIES = {"inf": math.inf, "infinity": math.inf, "-inf": -math.inf, "-infinity": -math.inf}
# These search a block's text, in which each cell stands between two line ends.
_PLAIN = r"-?(?:0|[1-9][0-9]{0,30})(?:[%s][0-9]{1,30})?(?:[eE][+-]?[0-9]{1,2})?"
_NOT_PLAIN = {mark: re.compile(rf"\n(?!{_PLAIN % mark}\n)(.*)(?=\n)") for mark in ".,"}
_AMBIGUOUS = re.compile(rf"\n({_EITHER_WAY})(?=\n)")
_TELLING = re.compile(rf"\n(?!{_EITHER_WAY}(?:[eE][+-]?[0-9]{{1,2}})?\n)([^\n.,]*+[.,].*)")
_LONG_EXPONENT = re.compile(rb"e[+-]?[0-9]{5}")
# For each decimal mark, what turns a block's bytes into a JSON list's, and any others into "?".
_AS_JSON = {
    mark: re.sub(f"[^0-9e+\\n{mark}-]", "?", "".join(map(chr, range(256))).replace("E", "e"))
    .translate(str.maketrans(mark + "\n", ".,"))
    .encode()
    for mark in ".,"
}


class Block:
    """Some successive cells of a column. As one string, they take a tenth of the memory."""

    def __init__(self, cells: list[str], is_as_written: bool = False) -> None:
        self._is_as_written = is_as_written  # with any spaces around the cells
        self._text = "\n".join(["", *cells, ""])
        self._multiline = cells if self._text.count("\n") > len(cells) + 1 else None
        self._mark = "," if "," in self._text else "."

    def cells(self) -> list[str]:
        return self._multiline or self._text[1:-1].split("\n")

    def lacks(self, *cells: str) -> bool:
        if self._is_as_written:
            return set(cells).isdisjoint(map(str.strip, self.cells()))
        return not any(f"\n{cell}\n" in self._text for cell in cells)

    def stripped(self) -> "Block":
        return Block([*map(str.strip, self.cells())]) if self._is_as_written else self

    def has_any(self, signs: str) -> bool:
        return any(sign in self._text for sign in signs)

    @cached_property
    def parsed(self) -> tuple[list[Any], dict[str, str]]:
        """Each plain cell's number, or else None; and the tidy form of each other cell."""
        if not self._multiline and (numbers := _plain_numbers(self._text, self._mark)):
            return numbers, {}
        cells = self.cells()
        odd = set(cells if self._multiline else _NOT_PLAIN[self._mark].findall(self._text))
        text = "\n".join(["", *map(dict.fromkeys(odd, "").get, cells, cells), ""])
        return _plain_numbers(text, self._mark), {cell: tidy(cell) for cell in odd}

    def read(
        self, mark: str, read: Callable[[str, str], Any], plain_too: bool = False
    ) -> list[Any]:
        """The values. `read` gets each distinct cell, tidied, that is not plain with this mark."""
        numbers, odd = self.parsed
        if plain_too or (mark != self._mark and self._mark in self._text):
            odd = {cell: tidy(cell) for cell in set(self.cells())}
        readings = {cell: read(tidied, mark) for cell, tidied in odd.items()}
        return list(map(readings.get, self.cells(), numbers)) if readings else numbers

    def proves(self, mark: str) -> bool:
        """Whether some cell can only be using this as its decimal mark."""
        plain = _TELLING.finditer(self._text) if mark == self._mark and mark in self._text else ()
        return _any_proves(self.parsed[1].values(), mark) or (
            not self._multiline and _any_proves((tidy(each[1]) for each in plain), mark)
        )

    def ambiguous(self, sign: str) -> int | None:
        """The index of the first cell in which this sign may mark decimals or thousands."""
        odd = self.parsed[1].items()
        found = {c for c, t in odd if t[-4:-3] == sign and re.fullmatch(_EITHER_WAY, t)}
        if sign in self._text:
            plain = (each[1] for each in _AMBIGUOUS.finditer(self._text) if each[1][-4] == sign)
            found.update(islice(plain, 1))
        return next((i for i, c in enumerate(self.cells()) if c in found), None) if found else None


def _plain_numbers(text: str, mark: str) -> list[Any]:
    """What `read_number` gives, if each cell is empty or a number as JSON spells it. Else []."""
    data = text.encode("ascii", "replace").translate(_AS_JSON[mark])
    has_long_cell = any(b"," not in data[at : at + 200] for at in range(0, len(data), 200))
    if b"?" in data or has_long_cell or (b"e" in data and _LONG_EXPONENT.search(data)):
        return []
    if b",," in data:
        data = data.replace(b",,", b",null,").replace(b",,", b",null,")
    try:
        numbers: list[Any] = orjson.loads(b"[%b]" % data[1:-1])
    except orjson.JSONDecodeError:
        return []
    if b"." not in data and float not in set(map(type, numbers)):
        return numbers
    # A whole number is an int however it is spelt. A float holds 15 digits exactly.
    floats = np.array(numbers, np.float64)
    if whole := np.flatnonzero(floats == np.floor(floats)).tolist():
        cells = text.lower().split("\n")[1:]
        for index in whole:
            is_exact = len(cell := cells[index]) <= 15 and "e" not in cell
            numbers[index] = int(numbers[index]) if is_exact else read_number(cell, mark)
    return numbers


def tidy(cell: str) -> str:
    """Without a currency sign, and with an accountant's (5) or 5- as -5."""
    if not cell.isascii():
        cell = cell.translate(_SPELLINGS)
    cell = cell.strip(_CURRENCY).lower()
    if len(cell) > 1 and (cell[0] + cell[-1] == "()" or cell[-1] == "-" or cell[:2] in _OWED):
        amount = cell[1:-1] if cell[-1] == ")" else cell[:-1] if cell[-1] == "-" else cell[1:]
        return "-" + amount.strip(_CURRENCY)
    return cell


def is_number(cell: str) -> bool:
    return read_number(cell, ".") is not None or read_number(cell, ",") is not None


def _any_proves(cells: Iterable[str], mark: str) -> bool:
    other = "." if mark == "," else ","
    marked = (cell for cell in cells if "." in cell or "," in cell)
    return any(read_number(c, mark) is not None and read_number(c, other) is None for c in marked)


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
