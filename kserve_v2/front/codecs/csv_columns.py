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
    hint: str = ""  # the kind that the model seems to take, if the cells decide
    blocks: list[Block] = field(default_factory=list)


def read_columns(table: Table, columns: list[Column], has_gaps: bool) -> list[Sequence[int]]:
    """Fills the columns' blocks, and returns the line numbers of each block.

    `has_gaps` if the model takes missing values, so that a row of empty cells may be data.
    """
    header, width = table.header, len(table.header)
    size = max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // width))
    numeric = [column for column in columns if (column.kind or column.hint) not in ("bytes", "")]
    has_notes = bool(numeric) and width > 1
    lines: list[Sequence[int]] = []
    too_long: list[Row] = []
    empty: list[int] = []  # lines that may be rows of missing values

    def clean(rows: Iterable[Row]) -> Iterator[Row]:
        """Without the empty rows and the repeats of the header, whose lines it notes."""
        for cells, line in rows:
            [(bare, _)] = [*trimmed([(cells, line)])] or [([], line)]
            if (bare and (bare != header or width == 1)) or (width == 1 == len(cells)):
                yield cells[: len(bare) or 1], line
                continue
            if bare or (len(cells) > 1 and not has_gaps):
                table.skipped.append(line)
            elif width == 1 or (has_gaps and len(cells) >= width):
                empty.append(line)

    def store(rows: list[Row], is_clean: bool = False) -> None:
        cells = [row[0] for row in rows]
        widths = set(map(len, cells))
        blocks = {
            c.place: _block(
                cells, c.place, min(widths), c.kind in ("bytes", "") and not table.is_padded
            )
            for c in columns
        }
        # One full column shows that no row is empty or the header again: no need to look at each.
        is_full = any(block.lacks("", header[place]) for place, block in blocks.items())
        if is_clean or (is_full and max(widths) <= width):
            lines.append(array("I", [row[1] for row in rows]))
            for column in columns:
                column.blocks.append(blocks[column.place])
        elif rows := list(clean(rows)):
            too_long[:] = too_long or [row for row in rows if len(row[0]) > width][:1]
            store(rows, is_clean=True)

    def store_in_blocks(rows: list[Row]) -> None:
        for start in range(0, len(rows), size):
            store(rows[start : start + size])

    rows = list(islice(clean(table.rows), 2))
    units = (
        [rows[0][0][c.place].strip() for c in numeric if c.place < len(rows[0][0])] if rows else []
    )
    if len(rows) > 1 and any(units) and all(_UNIT.fullmatch(cell) for cell in units):
        table.skipped.append(rows.pop(0)[1])
    # Rows wait until one follows that is surely data, as they may be the notes at the end.
    while len(more := list(islice(table.rows, size))) == size:
        last = next(_clean(reversed(more), header), None)
        if last and not (has_notes and any(_may_be_note(last[0]))):
            store_in_blocks(rows)
            rows = more
        else:
            rows += clean(more)
    rows = list(clean(rows + more))
    if has_notes:
        table.skipped += _drop_notes(rows, columns, numeric)
    store_in_blocks(rows)
    for cells, line in too_long:
        raise InvalidRequest(
            f"line {line} of the CSV file has {len(cells)} cells, but the header has "
            f"{width}; put quotation marks around cells that hold {quoted(table.separator)}"
        )
    if not lines:
        raise InvalidRequest("the CSV file has a header, but no rows")
    if empty and min(empty) < lines[-1][-1]:
        raise InvalidRequest(empty_row(min(empty)))
    table.skipped += empty if width > 1 else ()
    return lines


def empty_row(line: int) -> str:
    return (
        f"line {line} of the CSV file is empty, and may be a row of missing values; "
        "remove it, or write NA in it"
    )


def _clean(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    return (row for row in trimmed(rows) if row[0] != header)


def _block(
    rows: Sequence[list[str]], place: int, least_width: int = 0, as_written: bool = False
) -> Block:
    if place >= least_width:
        rows = [row if place < len(row) else [""] * (place + 1) for row in rows]
    if as_written:
        return Block([row[place] for row in rows], True)
    return Block([row[place].strip() for row in rows])


def _may_be_note(cells: list[str]) -> tuple[bool, bool]:
    """Whether the row is labelled as a total, and whether it is a lone text."""
    label = next(filter(None, cells))
    is_text = len(cells) == 1 and tidy(label) not in {*MISSING, "true", "false"}
    return plain_name(label).rstrip(":") in _TOTALS, is_text and not is_number(tidy(label))


def _drop_notes(rows: list[Row], columns: list[Column], numeric: list[Column]) -> Iterator[int]:
    """Takes the notes and totals off the end of the file's last rows, and gives their lines."""
    first = next((column for column in columns if column.place == 0), None)
    while rows:
        [(cells, line)] = trimmed(rows[-1:])
        is_total, is_text = _may_be_note(cells)
        is_note = is_text and first is not None and first.kind not in ("bytes", "")
        if not is_note:
            above = [cells for cells, _ in rows[:-1]] if is_total or is_text else []
            # A label that other rows have too is a value of its column.
            earlier = [*first.blocks, _block(above, 0)] if first and cells[0] else []
            if not (is_total or is_text) or not all(each.lacks(cells[0]) for each in earlier):
                return
            if not (is_total and _adds_up(above, cells, numeric)):
                label = quoted(next(filter(None, cells)))
                fault = f"line {line} of the CSV file, {label}, may be a row or a note"
                fix = "remove it, or write NA for each missing number"
                raise InvalidRequest(f"{fault}; {'remove it, or move it up' if is_total else fix}")
        yield rows.pop()[1]


def _adds_up(above: list[list[str]], last: list[str], numeric: list[Column]) -> bool:
    """Whether each of the row's numbers is its column's sum, where chance does not explain that."""
    cells = [tidy("".join(last[column.place : column.place + 1])) for column in numeric]
    is_telling = False
    for column, cell in zip(numeric, cells, strict=True):
        blocks = [each.stripped() for each in (*column.blocks, _block(above, column.place))]
        for mark in ".," if cell else "":
            total = read_number(cell, mark)
            terms = [*filter(None, chain.from_iterable(b.read(mark, read_number) for b in blocks))]
            if total is not None and math.isclose(sum(terms), total, rel_tol=1e-3):
                is_telling |= bool(total) and (len(terms) > 1 or not all(cells))
                break
        else:
            if cell:
                return False
    return is_telling
