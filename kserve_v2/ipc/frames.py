"""Messages between the server and a worker, as bytes.

A frame is two lengths, an envelope, and the large tensors that found no room in the arena.
A tensor crosses as its bytes, so the two ends may have different versions of numpy.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from kserve_v2.ipc.arena import Arena
from kserve_v2.ipc.encodings import NATIVE, Encoding
from kserve_v2.protocol.datatypes import NAME_OF, Array, object_array
from kserve_v2.protocol.messages import Tensors

_LARGE_BYTES = 16 << 10
_LENGTHS = struct.Struct("<QQ")
_DTYPE = {name: dtype for dtype, name in NAME_OF.items()}

# Name, datatype, shape, and the bytes, the BYTES elements or an index into the frame's blobs.
Packed: TypeAlias = list[tuple[str, str, tuple[int, ...], Any]]


def pack(tensors: Tensors, blobs: list[Array]) -> Packed:
    packed = []
    payload: Any
    for name, array in tensors.items():
        datatype = NAME_OF[array.dtype]
        if datatype == "BYTES":
            payload = array.ravel().tolist()
        elif array.nbytes < _LARGE_BYTES:
            payload = array.tobytes()
        else:
            payload = len(blobs)
            blobs.append(array)
        packed.append((name, datatype, array.shape, payload))
    return packed


def unpack(packed: Packed, blobs: Sequence[Any]) -> Tensors:
    """Writable arrays that share memory with nothing."""
    tensors = {}
    for name, datatype, shape, payload in packed:
        if datatype == "BYTES":
            tensors[name] = object_array(payload, shape)
        else:
            buffer = blobs[payload] if type(payload) is int else bytearray(payload)
            tensors[name] = np.ndarray(shape, _DTYPE[datatype], buffer)
    return tensors


class Framer:
    """One end of a connection. It does no I/O."""

    def __init__(self, arena: Arena | None = None, encoding: Encoding = NATIVE) -> None:
        self._dumps, self._loads, self._version = encoding
        self._arena = arena
        self._received = bytearray()

    def encode(self, message: Any, blobs: Sequence[Array] = ()) -> bytes:
        arena = self._arena
        if not blobs:
            envelope = self._dumps((message, (), arena.taken if arena else 0), self._version)
            return _LENGTHS.pack(len(envelope), 0) + envelope
        places, inline = [], []
        for blob in blobs:
            offset = arena.put(blob) if arena else None
            places.append((offset, blob.nbytes))
            if offset is None:
                inline.append(blob.tobytes())
        envelope = self._dumps((message, places, arena.taken if arena else 0), self._version)
        return b"".join([_LENGTHS.pack(len(envelope), sum(map(len, inline))), envelope, *inline])

    def feed(self, data: bytes) -> Iterable[tuple[Any, list[Any]]]:
        """Each message that is now complete, with its blobs."""
        size = len(data) - _LENGTHS.size
        if (
            0 < size < _LARGE_BYTES
            and not self._received
            and _LENGTHS.unpack_from(data) == (size, 0)
        ):
            message, places, taken = self._loads(data[_LENGTHS.size :])
            if not places:  # The usual case: one small frame, whole.
                if self._arena:
                    self._arena.taken_by_other = taken
                return ((message, []),)
        return self._frames(data)

    def _frames(self, data: bytes) -> Iterator[tuple[Any, list[Any]]]:
        received = self._received
        received += data
        while len(received) >= _LENGTHS.size:
            envelope_size, inline_size = _LENGTHS.unpack_from(received)
            position = _LENGTHS.size + envelope_size
            end = position + inline_size
            if len(received) < end:
                return
            message, places, taken = self._loads(memoryview(received)[_LENGTHS.size : position])
            blobs: list[Any] = []
            for offset, size in places:
                if offset is None:
                    blobs.append(received[position : position + size])
                    position += size
                else:
                    assert self._arena is not None
                    blobs.append(self._arena.take(offset, size))
            if self._arena:
                self._arena.taken_by_other = taken
            del received[:end]
            yield message, blobs
