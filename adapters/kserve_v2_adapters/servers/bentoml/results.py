"""Turns what an API returned into tensors."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json, to_jsonable_python

from kserve_v2 import Datatype
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.bentoml.fields import NUMBERS, Field


def is_table(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def columns_of(table: Any) -> Tensors:
    return {str(name): _unhinted(_numpy(column)) for name, column in table.items()}


def to_tensor(field: Field, value: Any) -> Array:
    if is_table(value):
        return _objects([json_text(row) for row in _plain(value)])
    if field.kind == "any" and not field.depth:
        return _unhinted(value)
    if field.is_json:
        return _objects([json_text(each) for each in (value if field.depth else [value])])
    if field.kind == "tensor" and not field.depth:
        array = _unhinted(value)
        return array.astype(field.datatype.dtype, copy=False) if field.datatype else array
    nested = _leaves(field, value if field.depth else [value], max(field.depth, 1))
    with suppress(ValueError, TypeError, OverflowError):
        array = np.array(nested, field.datatype and field.datatype.dtype)
        if field.kind == "tensor" or _is_full(array, nested):
            return array
    # Rows of unequal length, or with gaps, make no tensor.
    return _objects([json_text(row) for row in nested])


def json_text(value: Any) -> bytes:
    return to_json(value, by_alias=False, inf_nan_mode="null", fallback=_plain)


def _is_full(array: Array, nested: Any) -> bool:
    """numpy reads None as false, and keeps uneven lists as objects."""
    if array.dtype.kind == "b":
        return bool(array.tolist() == nested)
    return not array.dtype.hasobject or all(map(_is_text, array.flat))


def _is_text(value: Any) -> bool:
    """Or missing text, which pandas marks with NaN."""
    return isinstance(value, str | bytes | None) or (isinstance(value, float) and value != value)


def _leaves(field: Field, value: Any, depth: int) -> Any:
    if value is None or (field.kind in NUMBERS and not depth):
        return value
    if depth:
        return [_leaves(field, each, depth - 1) for each in value]
    if field.kind == "tensor":
        return _numpy(value)
    return to_jsonable_python(value) if field.kind == "string" else _file_bytes(value)


def _unhinted(value: Any) -> Array:
    if isinstance(value, str | bytes | Path) or hasattr(value, "getbands"):
        return _objects([_file_bytes(value)])
    array = _numpy(value)
    if isinstance(value, int | float | list):
        try:
            array = np.array(value)
        except (ValueError, TypeError, RuntimeError):  # a list whose rows are uneven
            array = _objects(array)
        array = np.array(value, object) if array.dtype.kind in "SU" else array
    if not isinstance(array, np.ndarray | np.generic):
        return _objects([json_text(value)])
    array = np.atleast_1d(array)
    if array.dtype.kind in "biuf" or array.dtype == Datatype.BF16.dtype:
        return array
    if all(map(_is_text, array.flat)):
        return array.astype(object)
    return _objects([json_text(row) for row in (value if isinstance(value, list) else array)])


def _numpy(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    if hasattr(value, "to_numpy"):
        array = value.to_numpy()
        return value.to_numpy(object) if array.dtype.kind in "mM" else array
    return value


def _file_bytes(value: Any) -> Any:
    if isinstance(value, Path):
        return value.read_bytes()
    if isinstance(value, str | bytes):
        return value
    buffer = io.BytesIO()
    value.save(buffer, value.format or "PNG")
    return buffer.getvalue()


def _objects(elements: list[Any]) -> Array:
    return np.fromiter(elements, object, len(elements))


def _plain(value: Any) -> Any:
    if is_table(value):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
