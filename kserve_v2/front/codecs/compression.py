"""gzip and deflate."""

import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache

from kserve_v2.protocol.errors import InvalidRequest, TooLarge, quoted

_WINDOW_BITS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_WORTH_COMPRESSING = 1024
_STEP = 1 << 16
_MOST_MEMBERS = 4096


def inflate(body: bytes, content_encoding: bytes, limit: int) -> bytes:
    """Never holds more than `limit` bytes, whatever the body would grow to."""
    coding = content_encoding.strip().lower()
    if coding in (b"", b"identity"):
        return body
    if coding not in _WINDOW_BITS:
        name = quoted(coding.decode("latin-1"))
        raise InvalidRequest(f"Content-Encoding {name} is not supported; use gzip or deflate", 415)
    corrupt = f"the body is not valid {coding.decode()}"
    pieces, room, members = [], limit, 1
    stream = zlib.decompressobj(_WINDOW_BITS[coding])
    for start in range(0, len(body), _STEP):
        rest = body[start : start + _STEP]
        while rest:
            if stream.eof:  # gzip files may be joined end to end
                members += 1
                if members > _MOST_MEMBERS:
                    raise InvalidRequest(f"{corrupt}: it has more than {_MOST_MEMBERS} members")
                stream = zlib.decompressobj(_WINDOW_BITS[coding])
            try:
                pieces.append(stream.decompress(rest, room + 1))
            except zlib.error as error:
                raise InvalidRequest(f"{corrupt}: {error}") from None
            room -= len(pieces[-1])
            if room < 0:
                raise TooLarge(limit)
            rest = stream.unused_data
    if not stream.eof:
        raise InvalidRequest(f"{corrupt}: it is cut short")
    return b"".join(pieces)


def choose_coding(accept_encoding: bytes, size: int) -> bytes | None:
    """A client that names one coding means it. A list is only a library's habit."""
    accepted, named = _accepted(accept_encoding[:256])
    return accepted if named == 1 or size >= _WORTH_COMPRESSING else None


def compress(pieces: Iterable[bytes | memoryview], coding: bytes) -> Iterator[bytes]:
    """Each step takes little time, and may give nothing."""
    stream = zlib.compressobj(level=1, wbits=_WINDOW_BITS[coding])
    for piece in pieces:
        for start in range(0, len(piece), 4 * _STEP):
            yield stream.compress(memoryview(piece)[start : start + 4 * _STEP])
    yield stream.flush()


@lru_cache(64)
def _accepted(accept_encoding: bytes) -> tuple[bytes | None, int]:
    weights = {}
    for item in accept_encoding.lower().replace(b" ", b"").split(b","):
        coding, _, weight = item.partition(b";q=")
        try:
            weights[coding] = float(weight or 1)
        except ValueError:
            continue
    best = max((b"gzip", b"deflate"), key=lambda coding: weights.get(coding, 0))
    wanted = weights.get(best, 0) > 0 and weights[best] >= weights.get(b"identity", 0)
    return (best if wanted else None), len(weights)
