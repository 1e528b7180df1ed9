"""Turns a request's tensors into the values that a function's parameters take.

In a BYTES tensor, an element that is not `bytes` is a value of a JSON body, as it was sent.
"""

import json
import mimetypes
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import ValidationError

from kserve_v2 import Datatype
from kserve_v2_adapters.common.hints.fields import NUMBERS, Field
from kserve_v2_adapters.common.hints.images import read_images
from kserve_v2_adapters.common.tensors import (
    Array,
    Tensors,
    as_text,
    bad_input,
    listed,
    quoted,
    summary,
    to_torch,
)

TempDir = Callable[[], str]


def read_values(
    fields: list[Field], inputs: Tensors, temp_dir: TempDir = tempfile.gettempdir
) -> dict[str, Any]:
    known = {field.name: field for field in fields}
    others = {name: array for name, array in inputs.items() if name not in known}
    tables = [each for each in fields if each.kind == "dataframe" and each.name not in inputs]
    values = {}
    if others and len(tables) == 1:
        values[tables[0].name] = _from_columns(tables[0], others)
    elif others:
        raise bad_input(next(iter(others)), f"no such input; the model takes {listed(known)}")
    for name, field in known.items():
        if name in inputs:
            values[name] = _value(field, inputs[name], temp_dir)
        elif name not in values and not field.optional:
            spec = field.spec
            raise bad_input(name, f"it is missing; send {spec.datatype} {list(spec.shape)}")
    return values


def faults(error: ValidationError, root: str) -> str:
    places = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:5]]
    return "; ".join(
        f"{quoted(root + place[4:] if place.split('.')[0] in ('root', '') else place)}: "
        + summary(message)
        for place, message in places
    )


def _value(field: Field, array: Array, temp_dir: TempDir) -> Any:
    if array.dtype.hasobject and not array.ndim and type(whole := array.item()) is not bytes:
        is_table = field.kind == "dataframe" and whole is not None
        return _frame(field, _without_wrapping(field, whole)) if is_table else whole
    if field.kind == "tensor":
        return _tensor(field, array)
    if field.kind == "dataframe":
        return _table(field, array)
    if not array.dtype.hasobject:
        if field.is_json:
            return array.tolist()
        if field.kind not in NUMBERS and array.size:
            raise bad_input(field.name, f"the model takes BYTES, got {Datatype.of(array.dtype)}")
    elif field.kind in ("bytes", "file", "image"):
        if any(type(each) is not bytes for each in array.flat):
            raise bad_input(field.name, 'the model takes a file; upload it, or send {"b64": "..."}')
        if field.kind == "image":
            array = read_images(field, array)
        elif field.kind == "file":
            array = _each(array, lambda data: _saved(field, data, temp_dir))
    else:
        array = _decoded(field, array)
    if field.depth:
        is_column = array.shape[field.depth :] == (1,)
        return (array[..., 0] if is_column else np.atleast_1d(array)).tolist()
    if array.size != 1:
        raise bad_input(field.name, f"the model takes one value, got shape {list(array.shape)}")
    return array.item()


def _each(array: Array, convert: Callable[[Any], Any]) -> Array:
    return np.fromiter(map(convert, array.flat), object, array.size).reshape(array.shape)


def _decoded(field: Field, array: Array) -> Array:
    values = as_text(field.name, array)
    for index, element in enumerate(array.flat) if field.is_json else ():
        if type(element) is bytes:
            values[np.unravel_index(index, array.shape)] = _json(field, element.decode())
    return values


def _json(field: Field, text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        if field.kind in ("any", "json"):
            return text
        raise bad_input(field.name, f"the model takes JSON text: {summary(error)}") from None
    if isinstance(value, str) and field.kind in ("object", "dataframe"):
        return _json(field, value)  # JSON text inside a JSON body
    return value


def _saved(field: Field, data: bytes, temp_dir: TempDir) -> Path:
    ending = mimetypes.guess_extension(field.schema.get("content_type", ""))
    with tempfile.NamedTemporaryFile(suffix=ending, dir=temp_dir(), delete=False) as file:
        file.write(data)
    return Path(file.name)


def _tensor(field: Field, array: Array) -> Any:
    if (shape := field.shape) is not None and not field.spec.fits(array.shape):
        with suppress(ValueError):
            array = array.reshape(shape) if array.ndim <= 1 else array
        if array.shape != shape and not field.spec.fits(array.shape):
            wanted, got = list(shape), list(array.shape)
            raise bad_input(field.name, f"the model takes shape {wanted} (-1 is any), got {got}")
    is_torch = field.schema["format"] == "torch-tensor"
    if array.dtype.hasobject and (is_torch or field.datatype not in (None, Datatype.BYTES)):
        raise bad_input(field.name, "the model takes numbers, got BYTES")
    if array.dtype.hasobject:
        array = as_text(field.name, array)
    elif field.datatype:
        array = _cast(field.name, array, field.datatype)
    elif is_torch and array.dtype == np.float64:
        array = array.astype(np.float32)  # what torch makes of JSON's numbers
    if field.depth and array.ndim <= field.depth:
        raise bad_input(field.name, "the model takes a list of arrays; stack them on a first axis")
    return _in_lists(field.name, array, field.depth, is_torch)


def _in_lists(name: str, array: Array, depth: int, is_torch: bool) -> Any:
    if depth:
        return [_in_lists(name, each, depth - 1, is_torch) for each in array]
    return to_torch(name, array) if is_torch else array


def _cast(name: str, array: Array, datatype: Datatype) -> Array:
    with np.errstate(all="ignore"):
        cast = array.astype(datatype.dtype, copy=False)
    if cast is not array:
        kept = np.isinf(cast) == np.isinf(array) if datatype.kind == "float" else cast == array
        if not kept.all():
            raise bad_input(name, f"the model takes {datatype}, which cannot hold these values")
    return cast


def _table(field: Field, array: Array) -> Any:
    if not array.dtype.hasobject:
        return _frame(field, array)
    rows = _decoded(field, array).ravel().tolist()
    is_one_text = len(rows) == 1 and type(array.item()) is bytes
    whole = _without_wrapping(field, rows[0]) if is_one_text else None
    return _frame(field, whole if _is_whole_table(whole) else rows)


def _is_whole_table(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(column, list) for column in value.values())
    return isinstance(value, list) and all(isinstance(row, list | dict) for row in value)


def _from_columns(field: Field, inputs: Tensors) -> Any:
    columns = {}
    for name, array in inputs.items():
        if array.shape[1:] not in ((), (1,)):
            raise bad_input(name, f"a column has one value a row, got shape {list(array.shape)}")
        columns[name] = (as_text(name, array) if array.dtype.hasobject else array).ravel()
    return _frame(field, columns)


def _frame(field: Field, data: Any) -> Any:
    import pandas

    columns = field.schema.get("columns")
    first = data[0] if isinstance(data, list) and data else data
    if isinstance(first, dict) and (missing := [c for c in columns or () if c not in first]):
        raise bad_input(field.name, f"the table lacks the columns {listed(missing)}")
    try:
        frame = pandas.DataFrame(data, columns=columns)
    except (ValueError, TypeError, AttributeError) as error:
        raise bad_input(field.name, f"it is not a table: {summary(error)}") from None
    if isinstance(data, dict) and all(type(key) is str and key.isdecimal() for key in frame.index):
        frame.index = list(map(int, frame.index))  # JSON made text of the row numbers.
    return frame


def _without_wrapping(field: Field, data: Any) -> Any:
    """One record, pandas' `split` and MLflow's two forms, as what `DataFrame` takes."""
    if not isinstance(data, dict):
        return data
    if data.keys() in ({"dataframe_records"}, {"dataframe_split"}):
        return _without_wrapping(field, *data.values())
    if data.keys() - {"index"} == {"columns", "data"}:
        try:
            return [dict(zip(data["columns"], row, strict=True)) for row in data["data"]]
        except (TypeError, ValueError):
            raise bad_input(
                field.name, 'each row of "data" needs a value for each column'
            ) from None
    is_record = data and not any(isinstance(each, list | dict) for each in data.values())
    return [data] if is_record else data
