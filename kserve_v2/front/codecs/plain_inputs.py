"""Tensors from JSON that states no datatypes or shapes: they come from the specs, or the values."""

import base64
import binascii
import json
from collections.abc import Sequence
from functools import partial
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from kserve_v2.front.codecs.json_data import flatten, from_json, nesting_of
from kserve_v2.protocol.datatypes import Array, Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.tensors import MAX_TENSORS, bad_input, too_many_tensors

UNNAMED = "input-0"


def is_record(value: Any) -> bool:
    return type(value) is dict and value.keys() != {"b64"}


def from_rows(
    rows: list[Any], signature: Signature, is_table: bool = False, loosely: bool = False
) -> Tensors:
    """Each row is an object by input name, or the row of the only input."""
    if not rows:
        raise InvalidRequest("there are no rows; send at least one")
    if is_table:
        rows = [record for row in rows for record in records_in(row)]
    if is_record(rows[0]):
        return from_columns(_columns_of(rows, signature, is_table), signature, loosely)
    specs = signature.inputs
    needed = [spec for spec in specs if not spec.optional] or specs
    widths = {len(row) if type(row) is list else 1 for row in rows}
    if len(specs) > 1 and not signature.check_inputs and widths == {len(specs)}:
        columns = zip(*rows, strict=True)  # A table's columns, in their order.
        return from_columns(
            {s.name: list(c) for s, c in zip(specs, columns, strict=True)}, signature
        )
    if len(needed) > 1 and signature.check_inputs:
        names = listed(spec.name for spec in needed)
        raise InvalidRequest(f"the model takes {names}; send each row as an object with those keys")
    return from_columns({needed[0].name if len(needed) == 1 else UNNAMED: rows}, signature, loosely)


def from_columns(
    columns: dict[str, Any], signature: Signature, loosely: bool = False, by_column: bool = False
) -> Tensors:
    """`loosely`, one row needs no list around it, even where the specs only describe.

    `by_column`, each value is a table's column, so a list inside it is one cell.
    """
    if len(columns) > MAX_TENSORS:
        raise too_many_tensors()
    specs = signature.inputs_by_name
    return {
        name: _tensor(name, value, signature, loosely, by_column)
        for name, value in columns.items()
        if value is not None or name not in specs or not specs[name].optional
    }


def records_in(row: Any) -> list[Any]:
    """KServe takes a whole table as one row: a list of records, or columns keyed by index."""
    if type(row) is list and row and is_record(row[0]):
        return row
    if is_record(row) and row and all(is_record(cells) and cells for cells in row.values()):
        index = next(iter(row.values())).keys()
        if all(cells.keys() == index for cells in row.values()):
            return [{name: cells[key] for name, cells in row.items()} for key in index]
    return [row]


def _columns_of(rows: list[Any], signature: Signature, is_table: bool) -> dict[str, Any]:
    for index, row in enumerate(rows):
        if not is_record(row) or row.keys() != rows[0].keys():
            raise InvalidRequest(f"row {index} must be an object with the keys {listed(rows[0])}")
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    # KServe's form for a table: each object holds some rows of every column.
    all_lists = all(type(cell) is list for column in columns.values() for cell in column)
    if all_lists and (is_table or _takes_columns(signature, columns)):
        return {name: list(chain.from_iterable(each)) for name, each in columns.items()}
    return columns


def _takes_columns(signature: Signature, names: dict[str, Any]) -> bool:
    specs = [signature.inputs_by_name.get(name) for name in names]
    return all(spec is not None and spec.shape in ((-1,), (-1, 1)) for spec in specs)


def _tensor(name: str, value: Any, signature: Signature, loosely: bool, by_column: bool) -> Array:
    spec, is_strict = signature.inputs_by_name.get(name), signature.check_inputs
    has_cells = signature.takes_table or (by_column and is_one_table(signature))
    if type(value) is np.ndarray:
        return value.reshape(fitted(value.shape, spec) if spec else value.shape)
    if spec and spec.json:
        elements = value if type(value) is list and spec.shape != (1,) else [value]
        write = partial(_cell, name) if signature.takes_table else lambda v: json.dumps(v).encode()
        return object_array(list(map(write, elements)), (len(elements),))
    shape = nesting_of(value)
    if has_cells and by_column and shape[1:] != (1,) and (not spec or len(spec.shape) == 1):
        shape = shape[:1]
    values = flatten(name, shape, value) if len(shape) > 1 else value if shape else [value]
    found = _datatype_of_cells(values, spec) if has_cells else _datatype_of(values)
    if spec and spec.untyped and not is_strict:
        spec = None
    datatype = spec.datatype if spec and (is_strict or _fits(found, spec.datatype)) else found
    if spec and (is_strict or loosely):
        shape = fitted(shape, spec)
    elif loosely:
        shape = shape or (1,)
    if datatype is Datatype.BYTES and (kinds := set(map(type, values))) != {str}:
        if has_cells:
            return object_array([_cell(name, each) for each in values], shape)
        if dict in kinds:
            return object_array([_bytes_of(name, each) for each in values], shape)
    return from_json(name, datatype, shape, values)


def is_one_table(signature: Signature) -> bool:
    """Whether the model's only needed input stands for a whole table, as a BentoML one may."""
    needed = [spec.json for spec in signature.inputs if not spec.optional]
    return needed == [True] and not (signature.check_inputs or signature.takes_table)


def _cell(name: str, value: Any) -> Any:
    if type(value) is str or (type(value) is dict and not is_record(value)):
        return _bytes_of(name, value)
    return None if value != value else value


def _datatype_of_cells(values: Sequence[Any], spec: TensorSpec | None) -> Datatype:
    """BYTES stands for pandas' text, and for its objects."""
    kinds = set(map(type, values))
    takes_text = spec is not None and spec.datatype is Datatype.BYTES
    takes_numbers = spec is not None and spec.datatype.kind == "float" and not spec.untyped
    if list in kinds or (takes_text and (str in kinds or kinds == {NoneType})):
        return Datatype.BYTES
    if bool in kinds and len(kinds) > 1 and not takes_numbers:
        return Datatype.BYTES
    return _datatype_of(values)


def _datatype_of(values: Sequence[Any]) -> Datatype:
    kinds = set(map(type, values))
    if kinds & {str, dict}:
        is_float = kinds - {str} and {v for v in values if type(v) is str} <= _FLOAT_WORDS
        return Datatype.FP64 if is_float and dict not in kinds else Datatype.BYTES
    if kinds == {bool}:
        return Datatype.BOOL
    return Datatype.INT64 if kinds and kinds <= {int, bool} else Datatype.FP64


_FLOAT_WORDS = {"NaN", "Infinity", "-Infinity"}


def _fits(found: Datatype, described: Datatype) -> bool:
    """Whether a spec that only describes can hold these values."""
    return found.kind == described.kind or (found.kind, described.kind) == ("integer", "float")


def fitted(shape: tuple[int, ...], spec: TensorSpec) -> tuple[int, ...]:
    """Rows of one value may be bare, and one row may be the whole of a tensor that has no rows."""
    choices = [
        shape,
        (*shape, 1),
        (1, *shape),
        shape[1:] if shape[:1] == (1,) else shape,
        (1, *shape, 1),
    ]
    return next((each for each in choices if spec.fits(each)), shape)


def _bytes_of(name: str, value: Any) -> bytes:
    if type(value) is str:
        return value.encode()
    if type(value) is not dict or value.keys() != {"b64"} or type(value["b64"]) is not str:
        raise bad_input(name, f'BYTES takes strings or {{"b64": ...}}, not {quoted(value)}')
    text = "".join(value["b64"].split()).replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise bad_input(name, f"{quoted(value['b64'], 40)} is not valid base64") from None
