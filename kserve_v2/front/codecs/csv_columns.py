"""Reads a CSV table's rows into columns of cells, without the rows that are not data."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from kserve_v2.front.codecs.csv_numbers import MISSING, Block, is_number, read_number, tidy
from kserve_v2.front.codecs.csv_table import Row, Table, plain_name, trimmed
from kserve_v2.protocol.errors import InvalidRequest, quoted

_UNIT = re.compile(r"|[(\[]\D.*[)\]]")
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum", "summe", "gesamt", "totaal", "totale"})
# No step takes more than a block of rows, so none keeps the GIL from the event loop for long.
_BLOCK_ROWS, _BLOCK_CELLS = 512, 1 << 18


@dataclass
class Column:
    name: str
    place: int
    kind: str  # a datatype's, or "" if the cells decide
    blocks: list[Block] = field(default_factory=list)


def read_columns(table: Table, columns: list[Column]) -> list[Sequence[int]]:
    """Fills the columns' blocks, and returns the line numbers of each block."""
    header, width = table.header, len(table.header)
    size = max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // width))
    numeric = [column for column in columns if column.kind not in ("bytes", "")]
    has_notes = bool(numeric) and width > 1
    lines: list[Sequence[int]] = []
    too_long: list[Row] = []

    def store(rows: list[Row], is_clean: bool = False) -> None:
        cells = [row[0] for row in rows]
        widths = set(map(len, cells))
        blocks = {column.place: _block(cells, column.place, min(widths)) for column in columns}
        # One full column shows that no row is empty or the header again: no need to look at each.
        is_full = any(block.lacks("", header[place]) for place, block in blocks.items())
        if is_clean or (is_full and max(widths) <= width):
            lines.append(array("I", [row[1] for row in rows]))
            for column in columns:
                column.blocks.append(blocks[column.place])
        elif rows := list(_clean(rows, header)):
            too_long[:] = too_long or [row for row in rows if len(row[0]) > width][:1]
            store(rows, is_clean=True)

    def store_in_blocks(rows: list[Row]) -> None:
        for start in range(0, len(rows), size):
            store(rows[start : start + size])

    rows = list(islice(_clean(table.rows, header), 2))
    units = [rows[0][0][c.place] for c in numeric if c.place < len(rows[0][0])] if rows else []
    if len(rows) > 1 and any(units) and all(_UNIT.fullmatch(cell) for cell in units):
        del rows[0]
    # Rows wait until one follows that is surely data, as they may be the notes at the end.
    while len(more := list(islice(table.rows, size))) == size:
        last = next(_clean(reversed(more), header), None)
        if last and not (has_notes and any(_may_be_note(last[0]))):
            store_in_blocks(rows)
            rows = more
        elif last:
            rows += _clean(more, header)
    rows += more
    if has_notes:
        _drop_notes(rows, header, numeric)
    store_in_blocks(rows)
    for cells, line in too_long:
        raise InvalidRequest(
            f"line {line} of the CSV file has {len(cells)} cells, but the header has "
            f"{width}; put quotation marks around cells that hold {quoted(table.separator)}"
        )
    if not lines:
        raise InvalidRequest("the CSV file has a header, but no rows")
    return lines


def _clean(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    return (row for row in trimmed(rows) if row[0] != header)


def _block(rows: Sequence[list[str]], place: int, least_width: int = 0) -> Block:
    if place < least_width:
        return Block([row[place].strip() for row in rows])
    return Block([row[place].strip() if place < len(row) else "" for row in rows])


def _may_be_note(cells: list[str]) -> tuple[bool, bool]:
    """Whether the row is labelled as a total, and whether it is a lone text."""
    label = next(filter(None, cells))
    is_text = len(cells) == 1 and tidy(label) not in {*MISSING, "true", "false"}
    return plain_name(label).rstrip(":") in _TOTALS, is_text and not is_number(tidy(label))


def _drop_notes(rows: list[Row], header: list[str], numeric: list[Column]) -> None:
    """Takes the notes and totals off the end of the file's last rows."""
    starts_with_number = any(column.place == 0 for column in numeric)
    while rows:
        for cells, line in _clean(rows[-1:], header):
            is_total, is_text = _may_be_note(cells)
            if not (is_total or is_text):
                return
            is_note = is_text and starts_with_number
            if not (is_note or (is_total and _adds_up(_clean(rows, header), numeric))):
                label = quoted(next(filter(None, cells)))
                fault = f"line {line} of the CSV file, {label}, may be a row or a note"
                raise InvalidRequest(f"{fault}; remove it, or write NA for each missing number")
        rows.pop()


def _adds_up(rows: Iterable[Row], numeric: list[Column]) -> bool:
    *above, last = (cells for cells, _ in rows)
    for column, mark in ((column, mark) for column in numeric for mark in ".,"):
        total = read_number(tidy("".join(last[column.place : column.place + 1])), mark)
        if total is not None:
            blocks = [*column.blocks, _block(above, column.place)]
            numbers = chain.from_iterable(block.read(mark, read_number) for block in blocks)
            if math.isclose(sum(filter(None, numbers)), total, rel_tol=1e-3):
                return True
    return False
