"""A model's inputs from a CSV file. Where a file can be read in two ways, it is refused."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kserve_v2.front.codecs.csv_numbers import (
    MISSING,
    decimal_marks,
    is_ambiguous,
    read_number,
    tidy,
)
from kserve_v2.front.codecs.csv_table import Row, Table, named_table, plain_name, widest_table
from kserve_v2.front.codecs.plain_inputs import from_columns
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec

_TRUE = ("true", "yes", "y", "t", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso")
_TRUTH = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_UNIT = re.compile(r"|[(\[]\D.*[)\]]")
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum", "summe", "gesamt", "totaal", "totale"})


@dataclass
class _Column:
    name: str
    place: int
    kind: str  # a datatype's, or "" if the cells decide


def from_csv(text: str, signature: Signature) -> Tensors:
    specs = signature.inputs
    if not signature.check_inputs and [s.json for s in specs if not s.optional] == [True]:
        specs = ()  # That input stands for a whole table, so every column is passed on.
    if len(specs) == 1 and len(specs[0].shape) == 2 and specs[0].shape[1] != 1:
        return from_columns({specs[0].name: _matrix(text, specs[0])}, signature, loosely=True)
    for spec in specs:
        if spec.shape not in ((-1,), (-1, 1)) and not spec.optional:
            raise InvalidRequest(
                f"input {quoted(spec.name)} has shape {list(spec.shape)}, so it is not a column "
                "of a CSV file; send JSON, or form fields"
            )
    if specs:
        needed = [spec.name for spec in specs if not spec.optional] or [specs[0].name]
        table = named_table(text, needed)
        places = _places(table.header, [spec.name for spec in specs])
        columns = [
            _Column(s.name, places[s.name], s.datatype.kind) for s in specs if s.name in places
        ]
    else:
        table = widest_table(text)
        places = _places(table.header, list(filter(None, table.header)))
        columns = [_Column(name, place, "") for name, place in places.items()]
    values = _values(table, columns)
    return from_columns({c.name: v for c, v in zip(columns, values, strict=True)}, signature, True)


def _matrix(text: str, spec: TensorSpec) -> list[Any]:
    """The model knows no names, so the columns go in the file's order. A header is optional."""
    table = widest_table(text, max(spec.shape[1], 0))
    cells = [tidy(cell) for cell in table.header]
    numbers = [read_number(cell, ".") if read_number(cell, ",") is None else 0 for cell in cells]
    if cells == [str(place) for place in range(len(cells))] and len(cells) > 1:
        raise InvalidRequest(
            f"the row {', '.join(cells[:4])}... may be a header or data; give the columns names"
        )
    if any(number is not None for number in numbers):
        first_line = table.rows[0].line - 1 if table.rows else 1
        table.rows.insert(0, Row(first_line, table.header))
        table.header = [f"number {place + 1}" for place in range(len(cells))]
    columns = [_Column(name, place, spec.datatype.kind) for place, name in enumerate(table.header)]
    return [list(row) for row in zip(*_values(table, columns), strict=True)]


def _places(header: list[str], names: Sequence[str]) -> dict[str, int]:
    """A name's own spelling wins over one that is only like it."""
    alike: dict[str, list[int]] = {}
    for place, title in enumerate(header):
        alike.setdefault(plain_name(title), []).append(place)
    places, known = {}, set(names)
    for name in names:
        similar = alike.get(plain_name(name), [])
        found = [place for place in similar if header[place] == name]
        found = found or [place for place in similar if header[place] not in known]
        if len(found) > 1:
            titles = listed(header[place] for place in found)
            raise InvalidRequest(f"the CSV file has the columns {titles} for one input; keep one")
        if found:
            places[name] = found[0]
    if len(set(places.values())) < len(places):
        raise InvalidRequest(f"a column could be several of {listed(places)}; spell each exactly")
    return places


def _values(table: Table, columns: list[_Column]) -> list[list[Any]]:
    rows = _data_rows(table, columns)
    texts = [
        [row.cells[c.place] if c.place < len(row.cells) else "" for row in rows] for c in columns
    ]
    for column, cells in zip(columns, texts, strict=True):
        column.kind = column.kind or _kind_of(cells)
    tidied = [
        [] if c.kind == "bytes" else list(map(tidy, t)) for c, t in zip(columns, texts, strict=True)
    ]
    own_marks = [decimal_marks(set(cells)) for cells in tidied]
    file_marks = set().union(*own_marks)
    values: list[list[Any]] = []
    for column, cells, numbers, marks in zip(columns, texts, tidied, own_marks, strict=True):
        if column.kind == "bytes":
            values.append(cells)
        else:
            mark = _mark_of(column, rows, numbers, marks or file_marks, table.separator)
            values.append([_value(column, *pair, mark) for pair in zip(rows, numbers, strict=True)])
    return values


def _data_rows(table: Table, columns: list[_Column]) -> list[Row]:
    """Without a row of units, repeats of the header, and the notes and totals at the end."""
    width, rows = len(table.header), [row for row in table.rows if row.cells != table.header]
    numeric = [column.place for column in columns if column.kind not in ("bytes", "")]
    units = [cell for place, cell in enumerate(rows[0].cells) if place in numeric] if rows else []
    if len(rows) > 1 and any(units) and all(_UNIT.fullmatch(cell) for cell in units):
        del rows[0]
    while rows and numeric and width > 1:
        label = next(filter(None, rows[-1].cells))
        is_lone_text = len(rows[-1].cells) == 1 and _kind_of([label]) == "bytes"
        is_total = plain_name(label).rstrip(":") in _TOTALS
        if (is_total and _adds_up(rows, numeric)) or (is_lone_text and 0 in numeric):
            rows.pop()
        elif is_total or is_lone_text:
            fault = f"line {rows[-1].line} of the CSV file, {quoted(label)}, may be a row or a note"
            raise InvalidRequest(f"{fault}; remove it, or write NA for each missing number")
        else:
            break
    for row in rows:
        if len(row.cells) > width:
            raise InvalidRequest(
                f"line {row.line} of the CSV file has {len(row.cells)} cells, but the header has "
                f"{width}; put quotation marks around cells that hold {quoted(table.separator)}"
            )
    if not rows:
        raise InvalidRequest("the CSV file has a header, but no rows")
    return rows


def _adds_up(rows: list[Row], places: list[int]) -> bool:
    for place in places:
        for mark in ".,":
            *above, last = (
                read_number(tidy("".join(r.cells[place : place + 1])), mark) for r in rows
            )
            if last is not None and math.isclose(sum(filter(None, above)), last, rel_tol=1e-3):
                return True
    return False


def _kind_of(cells: list[str]) -> str:
    given = {cell for cell in map(tidy, set(cells)) if cell not in MISSING}
    if given and given <= {"true", "false"}:
        return "bool"
    is_numeric = all(any(read_number(cell, mark) is not None for mark in ".,") for cell in given)
    return "number" if is_numeric else "bytes"


def _mark_of(
    column: _Column, rows: list[Row], cells: list[str], marks: set[str], separator: str
) -> str:
    doubtful = [(row, cell) for row, cell in zip(rows, cells, strict=True) if is_ambiguous(cell)]
    if len(marks) == 1 or not doubtful:
        return max(marks, default=".")
    seen = {cell[-4] for _, cell in doubtful}
    # A comma is the decimal mark where semicolons separate, and a point is elsewhere.
    usual = "," if separator == ";" else "."
    if not marks and seen == {usual}:
        return usual
    if not marks and column.kind == "integer" and len(seen) == 1:
        return usual
    row, cell = next((pair for pair in doubtful if pair[1][-4] != usual), doubtful[0])
    raise InvalidRequest(
        f"{_where(column, row)}: {quoted(cell)} is ambiguous, as {quoted(cell[-4])} may mark "
        "decimals or thousands; write the numbers with no thousands mark and one decimal mark"
    )


def _value(column: _Column, row: Row, cell: str, mark: str) -> Any:
    if cell in MISSING:
        return None
    if cell in _TRUTH and (column.kind == "bool" or cell in ("true", "false")):
        return _TRUTH[cell]
    if (number := read_number(cell, mark)) is None:
        raise InvalidRequest(
            f"{_where(column, row)}: {quoted(row.cells[column.place])} is not a number, "
            f"with {quoted(mark)} as the decimal mark that the file uses"
        )
    return bool(number) if column.kind == "bool" and number in (0, 1) else number


def _where(column: _Column, row: Row) -> str:
    return f"line {row.line} of the CSV file, column {quoted(column.name)}"
