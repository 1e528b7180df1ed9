"""A model's inputs from a CSV file. Where a file can be read in two ways, it is refused."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from kserve_v2.front.codecs.csv_columns import Column, empty_row
from kserve_v2.front.codecs.csv_numbers import MISSING, is_number, tidy
from kserve_v2.front.codecs.csv_table import (
    Table,
    first_table,
    named_table,
    plain_name,
    widest_table,
)
from kserve_v2.front.codecs.csv_values import read_values
from kserve_v2.front.codecs.plain_inputs import from_columns, is_one_table
from kserve_v2.front.codecs.table_inputs import is_open, nameless_input
from kserve_v2.protocol.datatypes import narrow_floats
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec


def from_csv(text: str, signature: Signature, skipped: list[int] | None = None) -> Tensors:
    """It adds the lines of text that are neither the header nor data to `skipped`."""
    specs = () if is_one_table(signature) else signature.inputs
    as_pandas = signature.takes_table or is_one_table(signature)
    only = specs[0] if len(specs) == 1 else None
    if only and len(only.shape) == 2 and (only.shape[1] != 1 or nameless_input(signature)):
        table = widest_table(text, max(only.shape[1], 0))
        if _take_header_as_data(table, as_pandas) or not is_open(signature):
            # The model knows no names, so the columns go in the file's order.
            columns = [Column(n, place, only.datatype.kind) for place, n in enumerate(table.header)]
            values = {only.name: _numbers(read_values(table, columns, as_pandas), only, True)}
        else:
            values = _by_name(table, (), True, as_pandas)
    else:
        takes_all = not specs or is_open(signature)
        table = widest_table(text) if takes_all else _table_of(text, signature)
        values = _by_name(table, specs, takes_all, as_pandas)
    if skipped is not None:
        skipped += sorted({*(line for _, line in table.above), *table.skipped})
    return from_columns(values, signature, loosely=True, by_column=True)


def _table_of(text: str, signature: Signature) -> Table:
    specs = signature.inputs
    for spec in specs:
        if spec.shape not in ((-1,), (-1, 1)) and not spec.optional:
            raise InvalidRequest(
                f"input {quoted(spec.name)} has shape {list(spec.shape)}, so it is not a column "
                "of a CSV file; send JSON, or form fields"
            )
    try:
        return named_table(text, [s.name for s in specs if not s.optional] or [specs[0].name])
    except InvalidRequest:
        nameless = None if signature.check_inputs else nameless_input(signature)
        spec = nameless or specs[0]
        if spec.datatype.kind != "bytes" or not (nameless or (spec.text and len(specs) == 1)):
            raise
        table = first_table(text)
        if sum(map(bool, table.header)) > 1:
            raise
    # Its one column may have any name. The caller hears which line was taken for that.
    table.header = [name and spec.name for name in table.header]
    table.skipped.append(table.line)
    return table


def _by_name(
    table: Table, specs: Sequence[TensorSpec], takes_all: bool, as_pandas: bool
) -> dict[str, Any]:
    known = {spec.name: spec for spec in specs}
    places = _places(table, list(known))
    if takes_all:
        taken = set(places.values())
        others = [name for place, name in enumerate(table.header) if name and place not in taken]
        places = dict(sorted((places | _places(table, others)).items(), key=lambda pair: pair[1]))
    columns = []
    for name, place in places.items():
        kind = known[name].datatype.kind if name in known else ""
        is_untyped = as_pandas and name in known and known[name].untyped
        columns.append(Column(name, place, "" if is_untyped else kind, kind))
    read = dict(zip(places, read_values(table, columns, as_pandas), strict=True))
    if as_pandas and known.keys().isdisjoint(read) and _may_be_row(read):
        raise InvalidRequest(
            f"line {table.line} of the CSV file may be a header or a row; start the file with a "
            "header of names, or send JSON"
        )
    return {
        name: _numbers(values, known[name], False) if name in known else values
        for name, values in read.items()
    }


def _may_be_row(columns: dict[str, list[Any]]) -> bool:
    """Whether the header has a number above the numbers. pandas' own 0, 1, 2 are names."""
    numeric = [name for name, values in columns.items() if type(values[0]) in (int, float)]
    is_counting = len(columns) > 2 and list(columns) == list(map(str, range(len(columns))))
    return bool(numeric) and not is_counting and all(is_number(tidy(name)) for name in numeric)


def _numbers(values: list[Any], spec: TensorSpec, are_columns: bool) -> Any:
    """An array, where the input takes floats. Otherwise the values, row by row."""
    if spec.datatype.kind == "float" and not spec.untyped:
        with suppress(OverflowError):  # The slower way names the value.
            array = narrow_floats(np.array(values, np.float64), spec.datatype)
            return np.ascontiguousarray(array.T)
    return list(map(list, zip(*values, strict=True))) if are_columns else values


def _take_header_as_data(table: Table, has_gaps: bool) -> bool:
    """A matrix's header is optional. Returns whether it has none."""
    cells = [tidy(cell) for cell in table.header]
    if cells == [str(place) for place in range(len(cells))] and len(cells) > 1:
        table.refuse(
            f"the row {', '.join(cells[:4])}... may be a header or data; give the columns names"
        )
    if not is_data(table.header):
        return False
    if has_gaps and table.empty_above:
        table.refuse(empty_row(table.empty_above))
    # Rows above it that end in gaps were too narrow to be found first.
    titles = next((i for i, row in enumerate(table.above) if is_data(row[0])), len(table.above))
    table.rows = chain(table.above[titles:], [(table.header, table.line)], table.rows)
    table.above = table.above[:titles]
    table.header = [f"number {place + 1}" for place in range(len(cells))]
    return True


def is_data(row: list[str]) -> bool:
    cells = set(map(tidy, row))
    return any(map(is_number, cells)) or cells <= {*MISSING, "true", "false"}


def _places(table: Table, names: Sequence[str]) -> dict[str, int]:
    """A name's own spelling wins over one that is only like it."""
    header = table.header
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
            table.refuse(f"the CSV file has the columns {titles} for one input; keep one")
        if found:
            places[name] = found[0]
    if len(set(places.values())) < len(places):
        table.refuse(f"a column could be several of {listed(places)}; spell each exactly")
    return places
