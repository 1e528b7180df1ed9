"""Finds a table's columns in JSON: in records, in pandas' forms and in MLflow's."""

import json
from difflib import get_close_matches
from itertools import chain
from typing import Any

from kserve_v2.front.codecs.json_text import MAX_VALUES
from kserve_v2.front.codecs.plain_inputs import from_columns, from_rows, is_record, records_in
from kserve_v2.front.codecs.table_inputs import (
    NAMELESS,
    Columns,
    from_table,
    named_columns,
    nameless_input,
)
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Parameters, Tensors
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tensors import MAX_TENSORS

FRAME_KEYS = ("dataframe_records", "dataframe_split")
_MOST_COMPARISONS = 1 << 12


def from_document(
    given: Any, signature: Signature, loosely: bool = False, is_table: bool = False
) -> Tensors:
    """`given` is a list of rows, or an object. `is_table` is as for `from_rows`."""
    if signature.takes_table and given:
        if _are_cells(rows := [given] if is_record(given) else given, signature):
            return from_table({NAMELESS: rows}, signature)
        read = _from_object if is_record(given) else _from_list
        if (columns := read(given, signature)) is not None:
            return from_table(columns, signature)
    if is_record(given):
        return from_columns(given, signature, loosely)
    return from_rows(given, signature, is_table, loosely)


def from_frame(document: dict[str, Any], signature: Signature) -> Tensors:
    """From whichever of `FRAME_KEYS` the document has."""
    key, *others = (key for key in (*FRAME_KEYS, "instances", "inputs") if key in document)
    if others:
        raise InvalidRequest(f"the body has {listed([key, *others])}; send one of them")
    given = document[key]
    if key == "dataframe_split":
        return from_table(_from_split(given, signature), signature)
    if type(given) is not list or not given:
        raise InvalidRequest(f"{quoted(key)} must be a list of objects, got {quoted(given)}")
    if _are_cells(given, signature):
        return from_table({NAMELESS: given}, signature)
    if not is_record(given[0]):
        return from_rows(given, signature)
    return from_table(_from_records(given, signature), signature)


def read_params(document: dict[str, Any]) -> Parameters:
    """MLflow's `params`. The protocol's parameters hold no lists, so those become JSON text."""
    params = document.get("params") or {}
    if type(params) is not dict or len(params) > MAX_TENSORS:
        raise InvalidRequest(f'"params" must be an object of a few keys, got {quoted(params)}')
    return {
        name: json.dumps(value) if type(value) in (list, dict) else value
        for name, value in params.items()
        if value is not None
    }


def _are_cells(rows: list[Any], signature: Signature) -> bool:
    """Whether each record is one value, as for an MLflow model whose hint is a list of objects."""
    spec = nameless_input(signature)
    return bool(spec and spec.json) and is_record(rows[0]) and NAMELESS not in rows[0]


def _from_list(rows: list[Any], signature: Signature) -> Columns | None:
    """None if the rows are a tensor's."""
    first = rows[0]
    if type(first) is list and first and is_record(first[0]) and not _is_nested(signature):
        first = (rows := [record for row in rows for record in records_in(row)])[0]
    if not is_record(first):
        if len(signature.inputs) > 1 and {len(r) if type(r) is list else 0 for r in rows} == {
            len(signature.inputs)
        }:
            return _transposed(list(signature.inputs_by_name), rows)
        return None
    if _holds_tensors(first, signature, 1):
        return None
    if _flat_values(first, signature) and set(map(type, first.values())) in ({list}, {dict}):
        # KServe's form: each object holds some rows of every column.
        parts = [
            (_from_object(row, signature) if is_record(row) else None) or _not_a_record(index, row)
            for index, row in enumerate(rows)
        ]
        rows = [
            dict(zip(part, cells, strict=True))
            for part in parts
            for cells in zip(*part.values(), strict=True)
        ]
    return _from_records(rows, signature)


def _from_object(given: dict[str, Any], signature: Signature) -> Columns | None:
    """None if its values are whole tensors."""
    known = signature.inputs_by_name
    if type(given.get("data")) is list and given.keys() - known.keys():
        if "columns" in given and given.keys() <= {"columns", "index", "data"}:
            return _from_split(given, signature)
        if given.keys() == {"schema", "data"}:  # orient="table"
            keys = given["schema"].get("primaryKey") if is_record(given["schema"]) else None
            unused = set(map(str, keys)) - known.keys() if type(keys) is list else ()
            columns = _from_records(given["data"], signature)
            return {name: cells for name, cells in columns.items() if name not in unused}
    if _holds_tensors(given, signature, 2):
        return None
    flat = _flat_values(given, signature)
    if all(map(is_record, given.values())) and (flat or known.keys().isdisjoint(given)):
        inner = next(iter(given.values())).keys()
        by_number = all(map(str.isdecimal, given)) and not any(map(str.isdecimal, inner))
        if known.keys().isdisjoint(given) and (by_number or known.keys() & inner):
            return _from_records(list(given.values()), signature)  # orient="index"
        index = dict.fromkeys(chain.from_iterable(given.values()))
        _check_size(len(index), len(given))
        return {name: list(map(cells.get, index)) for name, cells in given.items()}
    lists = [each for each in flat if type(each) is list]
    if not flat:  # Only the depth of the lists tells a column from one row's cell.
        lists = [each for each in given.values() if type(each) is list and _are_documents(each)]
    if not lists:
        return _from_records([given], signature)
    rows = len(lists[0])
    if not known and any(type(each) is not list or len(each) != rows for each in given.values()):
        return None
    _check_size(rows, len(given))
    for name, cells in given.items():
        if type(cells) is list and len(cells) != rows:
            raise InvalidRequest(
                f"column {quoted(name)} has {len(cells)} rows, but another has {rows}"
            )
    return {name: each if type(each) is list else [each] * rows for name, each in given.items()}


def _from_split(given: Any, signature: Signature) -> Columns:
    rows = given.get("data") if type(given) is dict else None
    if type(rows) is not list or not rows or set(map(type, rows)) != {list}:
        raise InvalidRequest('a split table needs "data", a list of rows that are lists')
    names = given.get("columns")
    if names is None or names == list(range(len(rows[0]))):  # pandas' names for no names
        known = list(signature.inputs_by_name)
        names = known if len(known) == len(rows[0]) else list(range(len(rows[0])))
    if type(names) is not list or len(set(map(str, names))) < len(names):
        raise InvalidRequest(f'"columns" must name each column once, got {quoted(names)}')
    for index, row in enumerate(rows):
        if len(row) != len(names):
            raise InvalidRequest(f"row {index} has {len(row)} values for {len(names)} columns")
    return _transposed(list(map(str, names)), rows)


def _from_records(rows: list[Any], signature: Signature) -> Columns:
    """A key that a record lacks is a missing value."""
    layouts: dict[tuple[str, ...], int] = {}  # each set of keys, and the first row that has it
    for index, row in enumerate(rows):
        layouts.setdefault(tuple(row if type(row) is dict else _not_a_record(index, row)), index)
    keys = dict.fromkeys(chain.from_iterable(layouts))
    needed = [spec.name for spec in signature.inputs if not spec.optional]
    if (names := named_columns(keys, signature)) is None:
        names, needed = {key: key for key in keys}, []
    if needed and (len(layouts) > 1 or len(names) < len(signature.inputs)):
        _check_keys(layouts, names, signature)
    _check_size(len(rows), len(names) + len(needed))
    columns = {name: [row.get(key) for row in rows] for key, name in names.items()}
    return columns | {name: [None] * len(rows) for name in needed if name not in columns}


def _check_keys(
    layouts: dict[tuple[str, ...], int], names: dict[str, str], signature: Signature
) -> None:
    """A key that the model does not use may be meant for a column that its record lacks."""
    known, budget = signature.inputs_by_name, _MOST_COMPARISONS
    _check_size(len(layouts), len(known))
    cleared: set[tuple[str, str]] = set()
    for keys, index in layouts.items():
        absent = known.keys() - map(names.get, keys)
        others = [key for key in keys if key not in names]
        for key, name in ((key, name) for key in others for name in sorted(absent)):
            if (key, name) in cleared:
                continue
            if (budget := budget - 1) < 0:
                raise InvalidRequest(
                    f"row {index} lacks {listed(sorted(absent))}, and has too many other keys to "
                    "rule out a misspelling; send null for each missing value"
                )
            if _are_alike(key[:128].casefold(), name.casefold()):
                raise InvalidRequest(
                    f"row {index} has {quoted(key)}, but not the column {quoted(name)}; "
                    f"correct the spelling, or send {quoted(name)} as null"
                )
            cleared.add((key, name))
        if len(absent) == len(known):
            raise InvalidRequest(
                f"row {index} has none of the model's columns, {listed(known)}; got {listed(keys)}"
            )


def _are_alike(key: str, name: str) -> bool:
    return sorted(key) == sorted(name) or bool(get_close_matches(key, [name], 1, 0.66))


def _holds_tensors(given: dict[str, Any], signature: Signature, depth: int) -> bool:
    """Whether values with this many lists around them are a matrix, or free tensors."""
    known = signature.inputs_by_name
    if known and (len(given) != 1 or any(len(known[k].shape) < 2 for k in given if k in known)):
        return False
    values = list(given.values())
    for _ in range(depth):
        values = [each[0] for each in values if type(each) is list and each]
    return bool(values) and (depth > 1 or len(values) == len(given))


def _flat_values(given: dict[str, Any], signature: Signature) -> list[Any]:
    """The values of those columns whose cells hold no lists or objects."""
    known = signature.inputs_by_name
    names = [key for key in given if key in known] or given
    return [given[name] for name in names if name not in known or not known[name].json]


def _is_nested(signature: Signature) -> bool:
    return bool(signature.inputs) and signature.inputs[0].json


def _are_documents(cells: list[Any]) -> bool:
    return bool(cells) and all(
        type(cell) is list or (type(cell) is str and cell.startswith(("[", "{"))) for cell in cells
    )


def _transposed(names: list[str], rows: list[Any]) -> Columns:
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def _not_a_record(index: int, row: Any) -> Any:
    raise InvalidRequest(f"row {index} must be an object, as the first is; got {quoted(row)}")


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > 2 * MAX_VALUES:
        raise InvalidRequest(
            "with its missing values, the table is too large; send fewer rows", 413
        )
