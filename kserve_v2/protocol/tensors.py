"""What every encoding checks about an input, and the raw encoding that both transports share."""

import math
import struct
from operator import length_hint
from typing import Any

import numpy as np

from kserve_v2.protocol.datatypes import BY_NAME, Array, Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, of_kind, quoted
from kserve_v2.protocol.messages import DECLARED_SHAPE, Parameters, Tensors, TensorTypes

MAX_RANK = 32
# Each tensor, and each BYTES element, is a Python object that the front process has to make.
MAX_TENSORS, MAX_BYTES_ELEMENTS = 1 << 14, 1 << 21
# An empty tensor costs its sender nothing, yet its other sizes still drive loops and allocations.
MAX_EMPTY_EXTENT = 1 << 24
_WORTH_A_VIEW = 1 << 14
_LENGTH = struct.Struct("<I")
_BYTES, _BOOL = Datatype.BYTES, Datatype.BOOL


def bad_input(name: str, fault: str) -> InvalidRequest:
    return InvalidRequest(f"input {quoted(name)}: {fault}")


def wrong_count(
    name: str, shape: tuple[int, ...], got: int, kind: str = "value_count"
) -> InvalidRequest:
    wanted = math.prod(shape)
    error = bad_input(name, f"shape {list(shape)} needs {wanted} values, got {got}")
    return of_kind(error, kind, name=name, wanted=wanted, got=got)


class Declarations:
    """Checks a request's inputs as the caller declared them, and gathers them for its form."""

    def __init__(self) -> None:
        self.parameters: dict[str, Parameters] = {}
        self._inputs: dict[str, tuple[str, Any, tuple[int, ...]]] = {}
        self._bytes_elements = 0

    @property
    def inputs(self) -> TensorTypes:
        return tuple(self._inputs.values())

    def add(
        self, name: str, datatype: object, shape: object, count: int | None = None
    ) -> tuple[Datatype, tuple[int, ...]]:
        """Under a dialect with loose shapes, `count` is the number of values that came."""
        if name in self._inputs:
            raise bad_input(name, "it is given twice")
        if count is not None:
            shape = self._real_shape(name, datatype, shape, count)
        known, sizes = _check_declaration(name, datatype, shape)
        if known is _BYTES:
            self._bytes_elements += math.prod(sizes)
            if self._bytes_elements > MAX_BYTES_ELEMENTS:
                most = f"a request has {MAX_BYTES_ELEMENTS} strings at most"
                raise bad_input(name, f"shape {shape} is too large; {most}")
        self._inputs[name] = name, known.dtype, sizes
        return known, sizes

    def _real_shape(self, name: str, datatype: object, shape: Any, count: int) -> Any:
        if type(shape) is not list or len(shape) > MAX_RANK or set(map(type, shape)) - {int}:
            return shape
        size = math.prod(shape)
        if shape.count(-1) == 1 and size < 0 and not count % size:
            return [count // -size if each == -1 else each for each in shape]
        if datatype == _BYTES and size != count:
            self.parameters[name] = {DECLARED_SHAPE: shape}
            return [count]
        return shape


def _check_declaration(
    name: str, datatype: object, shape: object
) -> tuple[Datatype, tuple[int, ...]]:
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
    return known, tuple(shape)


def too_many_tensors() -> InvalidRequest:
    return InvalidRequest(
        f"a request may have {MAX_TENSORS} inputs, and as many outputs; send fewer"
    )


def data_beside_region(name: str) -> InvalidRequest:
    return bad_input(name, "it has data as well as a shared memory region; send one")


def bytes_held(tensors: Tensors) -> int:
    """With the contents of BYTES elements, which numpy does not count."""
    total = 0
    for array in tensors.values():
        total += array.nbytes + (sum(map(length_hint, array.flat)) if array.dtype.hasobject else 0)
    return total


def from_raw(
    name: str, datatype: Datatype, shape: tuple[int, ...], raw: bytes | memoryview
) -> Array:
    """An array over little-endian, row-major bytes. Numbers are not copied."""
    count = math.prod(shape)
    if datatype is _BYTES:
        return object_array(_split_elements(name, shape, count, bytes(raw)), shape)
    needed = count * datatype.dtype.itemsize
    if len(raw) != needed:
        fault = f"shape {list(shape)} of {datatype} needs {needed} bytes, got {len(raw)}"
        raise of_kind(bad_input(name, fault), "byte_size", name=name, wanted=needed, got=len(raw))
    if datatype is _BOOL and count and np.frombuffer(raw, np.uint8).max() > 1:
        raise bad_input(name, "each BOOL byte must be 0 or 1")
    return np.ndarray(shape, datatype.dtype, raw)


def _split_elements(name: str, shape: tuple[int, ...], count: int, raw: bytes) -> list[bytes]:
    elements = []
    position, end = 0, len(raw)
    read_length = _LENGTH.unpack_from
    for index in range(count):
        if position + 4 > end:
            raise wrong_count(name, shape, index, "too_few_strings")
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
        error = bad_input(name, f"{end - position} bytes are left over after shape {list(shape)}")
        raise of_kind(error, "too_many_strings", name=name, wanted=count, got=count + 1)
    return elements


def raw_view(array: Array) -> bytes | memoryview:
    """As `to_raw`, but a large tensor is not copied."""
    if array.nbytes > _WORTH_A_VIEW and not array.dtype.hasobject:
        return array.ravel().view(np.uint8).data
    return to_raw(array)


def as_texts(array: Array) -> list[Any]:
    """A BYTES tensor's elements, decoded. A missing one stays None."""
    elements = array.ravel().tolist()
    try:
        return list(map(bytes.decode, elements))
    except TypeError:
        return [each.decode() if type(each) is bytes else each for each in elements]


def as_bytes(array: Array) -> list[bytes]:
    """For wires that have no null: a missing element is empty."""
    return [each or b"" for each in array.ravel().tolist()]


def to_raw(array: Array) -> bytes:
    if not array.dtype.hasobject:
        return array.tobytes()
    elements = as_bytes(array)
    pieces = [b""] * (2 * len(elements))
    pieces[0::2] = map(_LENGTH.pack, map(len, elements))
    pieces[1::2] = elements
    return b"".join(pieces)
