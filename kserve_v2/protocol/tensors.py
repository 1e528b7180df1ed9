"""What every encoding checks about an input, and the raw encoding that both transports share."""

import math
import struct
from typing import Any

import numpy as np

from kserve_v2.protocol.datatypes import BY_NAME, Array, Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import DECLARED_SHAPE, InferRequest

MAX_RANK = 32
# Each tensor, and each BYTES element, is a Python object that the front process has to make.
MAX_TENSORS, MAX_BYTES_ELEMENTS = 1 << 14, 1 << 21
# An empty tensor costs its sender nothing, yet its other sizes still drive loops and allocations.
MAX_EMPTY_EXTENT = 1 << 24
_LENGTH = struct.Struct("<I")
_BYTES, _BOOL = Datatype.BYTES, Datatype.BOOL


def bad_input(name: str, fault: str) -> InvalidRequest:
    return InvalidRequest(f"input {quoted(name)}: {fault}")


def wrong_count(name: str, shape: tuple[int, ...], got: int) -> InvalidRequest:
    return bad_input(name, f"shape {list(shape)} needs {math.prod(shape)} values, got {got}")


def check_declaration(
    name: str, datatype: object, shape: object, request: InferRequest
) -> tuple[Datatype, tuple[int, ...]]:
    """Check an input's datatype and shape as the caller wrote them."""
    if name in request.inputs:
        raise bad_input(name, "it is given twice")
    known = BY_NAME.get(datatype) if type(datatype) is str else None
    if known is None:
        fault = '"datatype" is missing' if not datatype else f"unknown datatype {quoted(datatype)}"
        raise bad_input(name, f"{fault}; use one of {', '.join(BY_NAME)}")
    if type(shape) is not list:
        raise bad_input(name, f'"shape" must be a list of sizes, got {quoted(shape)}')
    if len(shape) > MAX_RANK:
        raise bad_input(name, f"shape has {len(shape)} dimensions; the most is {MAX_RANK}")
    for size in shape:
        if type(size) is not int or not 0 <= size < 1 << 63:
            raise bad_input(name, f"shape holds {quoted(size)}; sizes are whole numbers from 0")
    if 0 in shape and math.prod(filter(None, shape)) > MAX_EMPTY_EXTENT:
        raise bad_input(name, f"shape {shape} is too large, even for an empty tensor")
    if known is _BYTES:
        request.bytes_elements += math.prod(shape)
        if request.bytes_elements > MAX_BYTES_ELEMENTS:
            raise bad_input(
                name,
                f"shape {shape} is too large; a request has {MAX_BYTES_ELEMENTS} strings at most",
            )
    return known, tuple(shape)


def too_many_tensors() -> InvalidRequest:
    return InvalidRequest(
        f"a request may have {MAX_TENSORS} inputs, and as many outputs; send fewer"
    )


def settle_shape(request: InferRequest, name: str, datatype: Any, shape: Any, count: int) -> Any:
    """The shape that `count` values really have, under a dialect with loose shapes."""
    if type(shape) is not list or len(shape) > MAX_RANK or set(map(type, shape)) - {int}:
        return shape
    size = math.prod(shape)
    if shape.count(-1) == 1 and size < 0 and not count % size:
        return [count // -size if each == -1 else each for each in shape]
    if datatype == _BYTES and size != count:
        request.input_parameters.setdefault(name, {})[DECLARED_SHAPE] = shape
        return [count]
    return shape


def leave_in_shared_memory(
    request: InferRequest, name: str, datatype: Datatype, shape: tuple[int, ...], has_data: bool
) -> None:
    """Keep an input's place, until it has been read from shared memory."""
    if has_data:
        raise bad_input(name, "it has data as well as a shared memory region; send one")
    request.inputs[name] = np.empty(0)
    request.in_shared_memory = request.in_shared_memory or {}
    request.in_shared_memory[name] = datatype, shape


def from_raw(
    name: str, datatype: Datatype, shape: tuple[int, ...], raw: bytes | memoryview
) -> Array:
    """An array over little-endian, row-major bytes. Numbers are not copied."""
    count = math.prod(shape)
    if datatype is _BYTES:
        return object_array(_split_elements(name, shape, count, bytes(raw)), shape)
    needed = count * datatype.dtype.itemsize
    if len(raw) != needed:
        raise bad_input(
            name, f"shape {list(shape)} of {datatype} needs {needed} bytes, got {len(raw)}"
        )
    if datatype is _BOOL and count and np.frombuffer(raw, np.uint8).max() > 1:
        raise bad_input(name, "each BOOL byte must be 0 or 1")
    return np.ndarray(shape, datatype.dtype, raw)


def _split_elements(name: str, shape: tuple[int, ...], count: int, raw: bytes) -> list[bytes]:
    elements = []
    position, end = 0, len(raw)
    read_length = _LENGTH.unpack_from
    for index in range(count):
        if position + 4 > end:
            raise wrong_count(name, shape, index)
        start = position + 4
        position = start + read_length(raw, position)[0]
        if position > end:
            raise bad_input(
                name,
                f"element {index} claims {position - start} bytes, but {end - start} are left; "
                "each BYTES element is a 4-byte little-endian length, then its bytes",
            )
        elements.append(raw[start:position])
    if position != end:
        raise bad_input(name, f"{end - position} bytes are left over after shape {list(shape)}")
    return elements


def to_raw(array: Array) -> bytes:
    if not array.dtype.hasobject:
        return array.tobytes()
    elements = array.ravel().tolist()
    pieces = [b""] * (2 * len(elements))
    pieces[0::2] = map(_LENGTH.pack, map(len, elements))
    pieces[1::2] = elements
    return b"".join(pieces)
