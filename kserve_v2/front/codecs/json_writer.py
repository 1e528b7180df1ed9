"""Writes documents that hold tensors as JSON, with no value changed on the way."""

import base64
import math
from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

import numpy as np
import orjson

from kserve_v2.protocol.datatypes import Array, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.tensors import as_texts

# orjson holds the GIL, so a tensor with more values than this is written in pieces.
LONG_VALUES, _PIECE_VALUES = 1 << 18, 1 << 16
# JSON readers go by way of FP64, which takes this FP32's shortest digits to its neighbour.
_MISREAD_FP32 = b"7.038531e-26"
_MISREAD_VALUE = np.uint32(0x15AE43FD).view(np.float32)
_NON_FINITE: dict[str, tuple[Any, Any, Any]] = {
    "strict": (None, "Infinity", "-Infinity"),
    "tokens": (orjson.Fragment("NaN"), orjson.Fragment("Infinity"), orjson.Fragment("-Infinity")),
    "null": (None, None, None),
}
_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_GAP = b"null\0"  # holds a long list's place; no JSON has a NUL


class LongList:  # No dataclass: orjson would write that itself.
    """A list in a document, as shorter lists that are made when their turn comes."""

    def __init__(self, blocks: Iterator[Any]) -> None:
        self.blocks = blocks


def write_json(document: Any, spelling: str) -> bytes | Iterator[bytes]:
    """`spelling` is the dialect's, for NaN and infinity."""
    text = orjson.dumps(document, _leave_gap, _NUMPY)
    # Cheaper than searching every tensor for values that are seldom there.
    if text.find(b"null") < 0 and text.find(_MISREAD_FP32) < 0:
        return text
    text, long_lists = _write_with_care(document, spelling)
    return _pieces(text, long_lists, spelling) if long_lists else text


def flat(name: str, array: Array) -> Any:
    """A v2 tensor's `data`."""
    array = array.ravel()
    if array.dtype.hasobject:
        try:
            texts = as_texts(array)
        except UnicodeDecodeError:
            raise InvalidRequest(
                f"output {quoted(name)}: it is not UTF-8, so JSON cannot carry it; ask for it "
                'with the parameter "binary_data": true, or use gRPC'
            ) from None
        return in_blocks(len(array), values_in(array), texts.__getitem__)
    if array.size > LONG_VALUES:
        return in_blocks(array.size, array.size, lambda rows: flat(name, array[rows]))
    return array.astype(np.float32) if array.itemsize == 2 and array.dtype.kind in "fV" else array


def nested(name: str, array: Array) -> Any:
    """A list of rows, or the one value of a scalar. Bytes that are not text are `{"b64": ...}`."""
    if array.ndim and (values := values_in(array)) > LONG_VALUES:
        if len(array) == 1:
            return [nested(name, array[0, ...])]
        return in_blocks(len(array), values, lambda rows: nested(name, array[rows]))
    if array.dtype.hasobject:
        # TensorFlow Serving's clients expect base64 of an output with such a name.
        data = [_element(each, name.endswith("_bytes")) for each in array.flat]
        return object_array(data, array.shape).tolist()
    return flat(name, array).reshape(array.shape)[()] if array.size else array.tolist()


def in_blocks(length: int, values: int, block: Callable[[slice], Any]) -> Any:
    """A list of `length` rows, with this many values in all. `block` makes some of the rows."""
    if values <= LONG_VALUES or length <= 1:
        return block(slice(None))
    step = max(_PIECE_VALUES * length // values, 1)
    return LongList(block(slice(start, start + step)) for start in range(0, length, step))


def values_in(array: Array) -> int:
    """How much work it is to write. An empty list counts as a value, and a long text as many."""
    if array.dtype.hasobject and array.size:
        return array.size + sum(map(length_hint, array.flat)) // 16
    return array.size or math.prod(array.shape[: array.shape.index(0)])


def as_value(text: bytes | None) -> Any:
    """An element that `nested` writes as the JSON that it holds, if it does."""
    try:
        orjson.loads(text or b"")
    except orjson.JSONDecodeError:
        return text
    return orjson.Fragment(text or b"")


def _element(value: bytes | orjson.Fragment | None, always_base64: bool) -> Any:
    if not isinstance(value, bytes):
        return value
    try:
        if not always_base64:
            return value.decode()
    except UnicodeDecodeError:
        pass
    return {"b64": base64.b64encode(value).decode()}


def _leave_gap(value: Any) -> orjson.Fragment:
    if type(value) is not LongList:
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return orjson.Fragment(_GAP)


def _write_with_care(document: Any, spelling: str) -> tuple[bytes, list[LongList]]:
    long_lists: list[LongList] = []

    def default(value: Any) -> Any:
        if type(value) is LongList:
            long_lists.append(value)
            return _leave_gap(value)
        return orjson.Fragment(orjson.dumps(_respelled(value, spelling), option=_NUMPY))

    return orjson.dumps(document, default), long_lists


def _pieces(text: bytes, long_lists: list[LongList], spelling: str) -> Iterator[bytes]:
    *leads, last = text.split(_GAP)
    for lead, long_list in zip(leads, long_lists, strict=True):
        yield lead + b"["
        yield from _elements(long_list, spelling)
        yield b"]"
    yield last


def _elements(long_list: LongList, spelling: str) -> Iterator[bytes]:
    for index, block in enumerate(long_list.blocks):
        if index:
            yield b","
        if type(block) is LongList:  # Its rows were longer than the average.
            yield from _elements(block, spelling)
        else:
            text, within = _write_with_care(block, spelling)
            yield from _pieces(text[1:-1], within, spelling)


def _respelled(data: Any, spelling: str) -> Any:
    """An array or one number, with NaN and infinity in a dialect's spelling, and none misread."""
    if data.dtype.kind != "f":
        return data
    nan, plus, minus = _NON_FINITE[spelling]
    numbers = data.ravel()
    awkward = np.isinf(numbers) if nan is None else ~np.isfinite(numbers)
    if data.dtype == np.float32:
        awkward |= np.abs(numbers) == _MISREAD_VALUE
    if not awkward.any():
        return data
    values, words = list(numbers), {math.inf: plus, -math.inf: minus}
    for index in np.flatnonzero(awkward):
        value = float(numbers[index])
        values[index] = nan if math.isnan(value) else words.get(value, value)
    return object_array(values, data.shape).tolist()
