"""Long arrays of numbers, read from a body's bytes a piece at a time.

That makes no Python object for each number, holds the GIL only briefly, and takes little more
memory than the tensor. A piece that is anything but plain numbers goes by the usual rules.
"""

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.protocol.datatypes import Array, Datatype, narrow_floats, narrow_integers

try:
    import simdjson
except ImportError:  # It has no wheel for every Python.
    simdjson = None  # type: ignore[assignment]

LONG_BYTES = 8 << 10
_PIECE_BYTES = 256 << 10
_MOST_ARRAYS = 4096
_DATA = re.compile(rb'"data"\s{0,64}:\s{0,1024}\[')
_SPACE = b" \t\r\n"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_NO_BRACKETS = bytes.maketrans(b"[]", b"  ")
_parsers = threading.local()


class LongArray:
    """The text of a JSON array that holds no strings and no objects, and is not ragged."""

    def __init__(self, body: bytes, start: int, stop: int, nesting: tuple[int, ...]) -> None:
        self.nesting = nesting
        self._body, self._start, self._stop = body, start, stop

    def pieces(self) -> Iterator[bytes]:
        """Flat JSON arrays, which together hold its elements."""
        body, start, stop = self._body, self._start + 1, self._stop - 1
        while start <= stop:
            cut = body.find(b",", start + _PIECE_BYTES, stop)
            cut = stop if cut < 0 else cut
            piece = memoryview(body)[start:cut]
            flat = piece if len(self.nesting) == 1 else bytes(piece).translate(_NO_BRACKETS)
            yield b"".join([b"[", flat, b"]"])
            start = cut + 1


def plain_numbers(piece: bytes, datatype: Datatype) -> Array | None:
    """None unless each element is a number that the datatype holds."""
    if simdjson is None or datatype.kind not in ("float", "integer"):
        return None
    if not hasattr(_parsers, "own"):
        _parsers.own = simdjson.Parser()
    code = "d" if datatype.kind == "float" else datatype.dtype.kind
    with suppress(ValueError, TypeError, OverflowError, RuntimeError):
        wide = np.frombuffer(
            _parsers.own.parse(piece).as_buffer(of_type=code), f"{code.replace('d', 'f')}8"
        )
        return (narrow_floats if code == "d" else narrow_integers)(wide, datatype)
    return None


def parse_request(body: bytes) -> dict[str, Any]:
    """An inference request, in which an input's long `data` may be a LongArray."""
    arrays: dict[str, LongArray] = {}
    kept, position, secret = [], 0, secrets.token_hex(8)
    for count, (start, stop) in enumerate(_spans(body)):
        if nesting := _nesting(body, start, stop):
            arrays[name := f"{secret}{count}"] = LongArray(body, start, stop, nesting)
            kept += [body[position:start], b'"%b"' % name.encode()]
            position = stop
    if arrays:
        with suppress(Exception):  # The whole body's own error says where the fault is.
            document = parse_object(b"".join([*kept, body[position:]]))
            for entry in document["inputs"]:
                if type(entry.get("data")) is str and entry["data"] in arrays:
                    entry["data"] = arrays.pop(entry["data"])
            if not arrays:
                return document
    return parse_object(body)


def _spans(body: bytes) -> Iterator[tuple[int, int]]:
    """Each runs to the last bracket before the next string, or the end of the object."""
    position = 0
    for _ in range(_MOST_ARRAYS):
        position = body.find(b'"data"', position)  # far quicker than the pattern's own search
        if position < 0 or not (match := _DATA.search(body, position)):
            return
        start = match.end() - 1
        position = body.find(b'"', start)
        position = len(body) if position < 0 else position
        brace = body.find(b"}", start, position)
        stop = body.rfind(b"]", start, position if brace < 0 else brace) + 1
        if stop - start >= LONG_BYTES and body.find(b"{", start, stop) < 0:
            yield start, stop


def _nesting(body: bytes, start: int, stop: int) -> tuple[int, ...] | None:
    """None if the brackets and commas are not those of a regular array."""
    if body.find(b"[", start + 1, stop) < 0:
        if body.find(b"]", start, stop - 1) >= 0:
            return None
        commas = int(
            np.count_nonzero(np.frombuffer(body, np.uint8, stop - start, start) == ord(","))
        )
        return (commas + 1,) if commas else None
    text = body[start:stop].translate(None, _SPACE)
    skeleton = text.translate(None, _NOT_STRUCTURE)
    depth = len(skeleton[:40]) - len(skeleton[:40].lstrip(b"["))
    sizes: list[int] = []
    expected = b""
    for level in range(1, min(depth, 32) + 1):
        # The first list of this level ends at the first run of as many closing brackets.
        length = skeleton.find(b"]" * level) + level - (depth - level)
        sizes.insert(0, max(length - 1, 0) // (len(expected) + 1))
        expected = b"[%b%b]" % ((expected + b",") * (sizes[0] - 1), expected)
    if expected != skeleton or b"[]" in text:
        return None
    # No number may touch a bracket from outside.
    codes = np.frombuffer(text, np.uint8)
    opens, closes, commas_at = codes == ord("["), codes == ord("]"), codes == ord(",")
    stray = (opens[1:] & ~(opens | commas_at)[:-1]) | (closes[:-1] & ~(closes | commas_at)[1:])
    return None if stray.any() else tuple(sizes)
