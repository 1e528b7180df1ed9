"""Turns what a function returned into tensors."""

import base64
import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core

from kserve_v2 import Datatype, InvalidRequest, TensorSpec
from kserve_v2_adapters.common.hints.fields import NUMBERS, Field, Schema, properties, whole
from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.tensors import Array, Tensors, listed, quoted

OUTPUT = "output"
_PLAIN_DTYPES = {np.dtype(code) for code in "?bBhHiIlLfd"}


class Results:
    """A record has an output for each of its fields, and a table one for each column."""

    def __init__(self, schema: Schema, guesses: bool = True) -> None:
        """With `guesses`, a value with no hint is whatever tensor it resembles, and not JSON."""
        self._parts, self.whole = properties(schema), whole(OUTPUT, schema)
        if not guesses:
            self._parts = [each.without_guesses() for each in self._parts]
            self.whole = self.whole.without_guesses()

    @property
    def fields(self) -> list[Field]:
        """None where only the result can tell."""
        is_open = self.whole.kind in ("any", "dataframe") and not self.whole.depth
        return self._parts or ([] if is_open else [self.whole])

    def tensors(self, result: Any) -> Tensors:
        if is_table(result):
            return {str(name): _unhinted(_numpy(column)) for name, column in result.items()}
        values = [(self.whole, result)]
        if self._parts and result is not None:
            read = dict.get if isinstance(result, dict) else getattr
            values = [(field, read(result, field.name)) for field in self._parts]
        return {field.name: to_tensor(field, value) for field, value in values if value is not None}


def chosen(reply: Tensors, wanted: Sequence[str], specs: Sequence[TensorSpec]) -> Tensors:
    """The wanted outputs, or all. A declared one may be absent, because its value was None."""
    if not wanted:
        return reply
    known = {spec.name: None for spec in specs} | reply
    if unknown := [name for name in wanted if name not in known]:
        fault = f"no such output; the model has {listed(known)}"
        raise InvalidRequest(f"output {quoted(unknown[0])}: {fault}")
    return {name: reply[name] for name in wanted if name in reply}


def is_table(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def with_index(value: Any) -> Any:
    """A table's index becomes its first columns, if it says something, as after `groupby`."""
    is_new = is_table(value) and _has_labels(value) and set(value).isdisjoint(value.index.names)
    return value.reset_index() if is_new else value


def _has_labels(table: Any) -> bool:
    return any(table.index.names) or (len(table) > 0 and table.index.dtype.kind not in "iu")


def to_tensor(field: Field, value: Any) -> Array:
    if is_table(value):
        return _objects([json_text(row) for row in value.to_dict("records")])
    if field.kind == "any" and not field.depth:
        return _unhinted(value)
    if field.is_json:
        return _objects([json_text(each) for each in (value if field.depth else [value])])
    if field.kind == "tensor" and not field.depth:
        array = _unhinted(value)
        dtype = field.datatype.dtype if field.datatype else array.dtype
        return array.astype(dtype, casting="same_kind", copy=False)
    nested = _leaves(field, value if field.depth else [value], max(field.depth, 1))
    with suppress(ValueError, TypeError, OverflowError):
        array = np.array(nested, field.datatype and field.datatype.dtype)
        if field.kind == "tensor" or _is_full(array, nested):
            return array
    # Rows of unequal length, or with gaps, make no tensor.
    return _objects([json_text(row) for row in nested])


def json_text(value: Any) -> bytes:
    plain = _plain(value)
    try:
        return to_json(plain)
    except TypeError:  # The quicker writer takes no integer above 64 bits.
        return pydantic_core.to_json(plain, inf_nan_mode="null", fallback=lambda a: a.tolist())


def _is_full(array: Array, nested: Any) -> bool:
    """numpy reads None as false and 2.5 as 2, and keeps uneven lists as objects."""
    if array.dtype.kind in "bi":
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
    return pydantic_core.to_jsonable_python(value) if field.kind == "string" else _file_bytes(value)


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
    """What JSON holds with no loss. Bytes and infinity are spelled as in every other reply."""
    if value is None or type(value) in (str, bool, int):
        return value
    if isinstance(value, float):
        return ("Infinity" if value > 0 else "-Infinity") if math.isinf(value) else float(value)
    if isinstance(value, Mapping):
        return {_key(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    if is_table(value):
        return _plain(with_index(value).to_dict("records"))
    if hasattr(value, "iloc"):
        return _plain(value.to_dict() if _has_labels(value) else value.tolist())
    if hasattr(value, "isoformat"):
        return value.isoformat() if value == value else None
    if isinstance(array := _numpy(value), np.ndarray | np.generic):
        is_plain = array.dtype in _PLAIN_DTYPES and not np.isinf(array).any()
        if not is_plain:
            return _plain((array.astype(str) if array.dtype.kind in "mM" else array).tolist())
        return np.ascontiguousarray(array) if array.ndim else np.ravel(array)[0]
    if isinstance(value, bytes) or hasattr(value, "getbands"):
        with suppress(UnicodeDecodeError):
            return (data := _file_bytes(value)).decode()
        return {"b64": base64.b64encode(data).decode()}
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump())
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return None if type(value).__name__ == "NAType" else pydantic_core.to_jsonable_python(value)


def _key(key: Any) -> Any:
    return (
        str(key)
        if type(key) is tuple
        else key.item()
        if isinstance(key, np.generic)
        else _plain(key)
    )
