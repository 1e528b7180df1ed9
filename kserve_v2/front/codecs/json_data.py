"""A tensor's `data` in JSON, as a numpy array, with no value changed on the way."""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from kserve_v2.front.codecs.json_numbers import LongArray, plain_numbers
from kserve_v2.front.codecs.json_text import parse_value
from kserve_v2.protocol.datatypes import Array, Datatype, narrow_floats, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.tensors import MAX_RANK, bad_input, wrong_count

# `struct` refuses what numpy would coerce: text, fractions and values out of range.
_STRUCT_CODE = {
    Datatype.UINT8: "B",
    Datatype.UINT16: "H",
    Datatype.UINT32: "I",
    Datatype.UINT64: "Q",
    Datatype.INT8: "b",
    Datatype.INT16: "h",
    Datatype.INT32: "i",
    Datatype.INT64: "q",
    Datatype.FP16: "e",
    Datatype.FP32: "f",
    Datatype.FP64: "d",
}
NOT_PLAIN = (struct.error, OverflowError, TypeError)
_FLOAT_WORDS = {None: math.nan, "NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_LARGEST_EXACT_FLOAT = (1 << 53) - 1


def from_json(
    name: str,
    datatype: Datatype,
    shape: tuple[int, ...],
    data: Any,
    first: int = 0,
    nulls: bool = False,
) -> Array:
    """`first` is the index of the first element, for messages. `nulls` lets BYTES hold null."""
    if type(data) is not list:
        if type(data) is LongArray:
            return _from_long(name, datatype, shape, data)
        data = [data]
    elif data and type(data[0]) is list:
        data = flatten(name, shape, data)
    if len(data) != math.prod(shape):
        raise wrong_count(name, shape, len(data))
    if code := _STRUCT_CODE.get(datatype):
        try:
            return np.ndarray(shape, datatype.dtype, _packer(len(data), code)(*data))
        except (struct.error, OverflowError):
            pass  # Look at each value, to convert it or to name it.
    if datatype.kind == "bytes":
        return object_array(_texts(name, data, first, nulls), shape)
    if datatype.kind == "float":
        return _floats(name, datatype, data, first).reshape(shape)
    return _whole_numbers(name, datatype, data, first).reshape(shape)


@lru_cache(256)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"<{count}{code}").pack


def packer_for(datatype: Datatype, shape: tuple[int, ...]) -> Callable[..., bytes] | None:
    """Takes a small tensor's values as arguments, and gives its bytes.

    It raises one of `NOT_PLAIN` unless their count is right and the datatype holds each.
    """
    code, count = _STRUCT_CODE.get(datatype), math.prod(shape)
    return _packer(count, code) if code and 0 < count < 1 << 16 else None


def _from_long(name: str, datatype: Datatype, shape: tuple[int, ...], data: LongArray) -> Array:
    count = math.prod(data.nesting)
    if count != math.prod(shape):
        raise wrong_count(name, shape, count)
    _check_nesting(name, shape, list(data.nesting))
    array, filled = np.empty(count, datatype.dtype), 0
    for piece in data.pieces():
        values = plain_numbers(piece, datatype)
        if values is None:
            try:
                elements = parse_value(piece)
            except InvalidRequest as error:
                raise bad_input(name, f"{error}, counting from element {filled}") from None
            values = from_json(name, datatype, (len(elements),), elements, filled)
        array[filled : filled + len(values)] = values
        filled += len(values)
    if filled != count:
        raise bad_input(name, "its data is not valid JSON: a comma has no value beside it")
    return array.reshape(shape)


def nesting_of(data: Any) -> tuple[int, ...]:
    """The shape that the first elements suggest. `from_json` holds the rest against it."""
    if type(data) is LongArray:
        return data.nesting
    sizes: list[int] = []
    while type(data) is list and len(sizes) < MAX_RANK:
        sizes.append(len(data))
        data = data[0] if data else None
    return tuple(sizes)


def flatten(name: str, shape: tuple[int, ...], data: list[Any]) -> list[Any]:
    sizes = [len(data)]
    while data and type(data[0]) is list:
        size = len(data[0])
        if set(map(type, data)) != {list} or set(map(len, data)) != {size}:
            raise bad_input(name, "data is ragged; lists at one depth must be equally long")
        if len(sizes) == MAX_RANK:
            raise bad_input(name, f"data is nested more than {MAX_RANK} deep")
        sizes.append(size)
        data = data[0] if len(data) == 1 else list(chain.from_iterable(data))
    if data and len(data) == math.prod(shape):
        _check_nesting(name, shape, sizes)
    return data


def _check_nesting(name: str, shape: tuple[int, ...], sizes: list[int]) -> None:
    """The innermost lists may be flat, but the outer ones must be the shape's own."""
    outer = [size for size in sizes if size != 1][:-1]
    if outer != [size for size in shape if size != 1][: len(outer)]:
        raise bad_input(name, f"data is nested as {sizes}, but shape is {list(shape)}")


def _bad_element(name: str, index: int, value: Any, wanted: str) -> InvalidRequest:
    return bad_input(name, f"element {index} is {quoted(value)}, but {wanted}")


def _texts(name: str, data: list[Any], first: int, nulls: bool) -> list[Any]:
    with suppress(TypeError):
        return list(map(str.encode, data))
    for index, value in enumerate(data):
        if type(value) is not str and not (nulls and value is None):
            raise _bad_element(name, first + index, value, "BYTES takes strings")
    return [None if each is None else each.encode() for each in data]


def _floats(name: str, datatype: Datatype, data: list[Any], first: int) -> Array:
    for index, value in enumerate(data):
        if type(value) not in (float, int, bool):
            if type(value) in (list, dict) or value not in _FLOAT_WORDS:
                raise _bad_element(name, first + index, value, f"{datatype} takes numbers")
            data[index] = _FLOAT_WORDS[value]
    values = np.array(data, np.float64)
    try:
        return narrow_floats(values, datatype)
    except OverflowError:
        index = int(np.where(np.isfinite(values), np.abs(values), 0).argmax())
        raise _bad_element(
            name, first + index, data[index], f"{datatype} cannot hold that"
        ) from None


def _whole_numbers(name: str, datatype: Datatype, data: list[Any], first: int) -> Array:
    if datatype is Datatype.BOOL:
        low, high, wanted = 0, 1, "BOOL takes true or false"
    else:
        low, high = np.iinfo(datatype.dtype).min, np.iinfo(datatype.dtype).max
        wanted = f"{datatype} takes whole numbers from {low} to {high}"
    for index, value in enumerate(data):
        if type(value) is float and value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT:
            value = data[index] = int(value)
        if type(value) not in (int, bool) or not low <= value <= high:
            raise _bad_element(name, first + index, value, wanted)
    return np.array(data, datatype.dtype)
