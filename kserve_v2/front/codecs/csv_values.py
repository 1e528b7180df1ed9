"""Types a CSV table's columns. The file's other numbers say what a point or a comma means."""

import re
from collections.abc import Sequence
from typing import Any

from kserve_v2.front.codecs.csv_columns import Column, read_columns
from kserve_v2.front.codecs.csv_numbers import (
    MISSING,
    MISSING_TEXT,
    Block,
    is_number,
    read_number,
    tidy,
)
from kserve_v2.front.codecs.csv_table import Table
from kserve_v2.protocol.errors import InvalidRequest, quoted

_TRUE = ("true", "yes", "y", "t", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso")
_PLAIN = re.compile(r"[+-]?(?:[0-9]*\.?[0-9]*(?:e[+-]?[0-9]+)?|inf|infinity)", re.I)
_GROUPED = re.compile(r"[+\u2212-]?(?:[\d.,'\u2019\s]+(?:e[+-]?[0-9]+)?|inf|infinity)", re.I)
_ADDRESS = re.compile(r"[0-9]{1,3}(?:\.[0-2][0-9]{2}){3}")
_TRUTH = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)


def read_values(table: Table, columns: list[Column], as_pandas: bool) -> list[list[Any]]:
    """`as_pandas`, text may be missing, and a number keeps the type that its spelling has."""
    lines = read_columns(table, columns, as_pandas)
    for column in [column for column in columns if not column.kind]:
        blocks = [block.stripped() for block in column.blocks]
        column.kind = _kind_of(blocks)
        if as_pandas and column.kind == "number" and _may_be_text(blocks, column.hint):
            column.kind = "bytes"
        if column.kind != "bytes":
            column.blocks = blocks
    own_marks = [
        {mark for mark in ".," if c.kind != "bytes" and any(b.proves(mark) for b in c.blocks)}
        for c in columns
    ]
    file_marks = set().union(*own_marks)
    values: list[list[Any]] = [[] for _ in columns]
    for column, marks, own in zip(columns, own_marks, values, strict=True):
        is_text = column.kind == "bytes"
        mark = "" if is_text else _mark_of(column, lines, marks or file_marks, table.separator)
        is_float = as_pandas and column.kind == "number"
        is_float = is_float and any(block.has_any(mark + "eE") for block in column.blocks)
        for block_lines in lines:
            block = column.blocks.pop(0)  # Freed one by one, as that takes time too.
            own += block.cells() if is_text else _values(column, block, block_lines, mark)
        if is_float:
            own[:] = [each if each is None else float(each) for each in own]
        elif is_text and as_pandas and not MISSING_TEXT.isdisjoint(own):
            own[:] = [None if each in MISSING_TEXT else each for each in own]
    return values


def _may_be_text(blocks: list[Block], hint: str) -> bool:
    """pandas leaves "$5" or an IP address as text, and the model's own code may count on that."""
    if hint == "bytes" and any(block.has_any(",") for block in blocks):
        return True
    spelling = _PLAIN if hint == "bytes" else _GROUPED
    odd = {cell for block in blocks for cell in block.parsed[1]} - MISSING_TEXT
    return not all(map(spelling.fullmatch, odd)) or any(map(_ADDRESS.fullmatch, odd))


def _kind_of(blocks: list[Block]) -> str:
    kinds = set()
    for numbers, odd in (block.parsed for block in blocks):
        if any(number is not None for number in numbers):
            kinds.add("number")
        for cell in set(odd.values()) - MISSING:
            kinds.add("bool" if cell in ("true", "false") else "number")
            if cell not in ("true", "false") and not is_number(cell):
                return "bytes"
    return "bytes" if len(kinds) > 1 else max(kinds, default="number")


def _mark_of(column: Column, lines: list[Sequence[int]], marks: set[str], separator: str) -> str:
    if len(marks) == 1:
        return max(marks)
    doubts: dict[str, tuple[int, str]] = {}
    for block, block_lines in zip(column.blocks, lines, strict=True):
        for sign in {".", ","} - doubts.keys():
            if (index := block.ambiguous(sign)) is not None:
                doubts[sign] = block_lines[index], tidy(block.cells()[index])
    if not doubts:
        return "."
    # A comma is the decimal mark where semicolons separate, and a point is elsewhere.
    usual, other = (",", ".") if separator == ";" else (".", ",")
    if not marks and len(doubts) == 1 and (usual in doubts or column.kind == "integer"):
        return usual
    line, cell = doubts.get(other) or doubts[usual]
    raise InvalidRequest(
        f"{_where(column, line)}: {quoted(cell)} is ambiguous, as {quoted(cell[-4])} may mark "
        "decimals or thousands; write the numbers with no thousands mark and one decimal mark"
    )


def _values(column: Column, block: Block, lines: Sequence[int], mark: str) -> list[Any]:
    is_bool, wrong = column.kind == "bool", set()

    def read(cell: str, mark: str) -> Any:
        if cell in _TRUTH and (is_bool or cell in ("true", "false")):
            return _TRUTH[cell]
        if (number := read_number(cell, mark)) is None and cell not in MISSING:
            wrong.add(cell)
        return bool(number) if is_bool and number in (0, 1) else number

    values = block.read(mark, read, plain_too=is_bool)
    if wrong:
        line, cell = next(p for p in zip(lines, block.cells(), strict=True) if tidy(p[1]) in wrong)
        raise InvalidRequest(
            f"{_where(column, line)}: {quoted(cell)} is not a number, "
            f"with {quoted(mark)} as the decimal mark that the file uses"
        )
    return values


def _where(column: Column, line: int) -> str:
    return f"line {line} of the CSV file, column {quoted(column.name)}"
