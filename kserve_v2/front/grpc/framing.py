"""What gRPC adds to HTTP/2: a prefix on each message, and a few headers. It does no I/O."""

import re
import struct
from collections import deque
from urllib.parse import quote

from kserve_v2.protocol.errors import InvalidRequest, ServingError, TooLarge, quoted

PREFIX = struct.Struct(">BI")  # whether the message is compressed, and its length
CODINGS = (b"identity", b"deflate", b"gzip")
# These are the transport's own, and no model sees them.
RESERVED = frozenset(
    b":method :scheme :path :authority te content-type grpc-timeout grpc-encoding"
    b" grpc-accept-encoding".split()
)
_CODES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS"
    " PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED"
    " INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED"
)
_NUMBERS = {name: b"%d" % number for number, name in enumerate(_CODES.split())}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_TIMEOUT = re.compile(rb"(\d{1,19})([HMSmun])")
_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_SMALL_PIECE = 1024


class MessageBuffer:
    """Cuts a stream's bytes into messages, and copies each message once."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._pieces: deque[bytes | memoryview] = deque()

    def feed(self, frames: list[bytes]) -> None:
        size, pieces = sum(map(len, frames)), self._pieces
        self.size += size
        if size >= _SMALL_PIECE * len(frames):
            pieces.extend(frames)
        else:  # Tiny pieces would cost many times their size.
            last = pieces.pop() if pieces and len(pieces[-1]) < _SMALL_PIECE else b""
            pieces.append(b"".join([last, *frames]))

    def wanted(self) -> int:
        """The size of the first message, with its prefix, as far as that is known."""
        if self.size < PREFIX.size:
            return PREFIX.size
        pieces = self._pieces
        while len(pieces[0]) < PREFIX.size:
            pieces.appendleft(b"".join([pieces.popleft(), pieces.popleft()]))
        flag, length = PREFIX.unpack_from(pieces[0])
        if flag > 1:
            raise malformed(f"a message must begin with the byte 0 or 1, got {flag}")
        if length > self._limit:
            raise TooLarge(self._limit)
        return PREFIX.size + int(length)

    def take(self) -> tuple[bytes, bool] | None:
        """The first message, if it is whole, and whether it is compressed."""
        if self.size < (left := self.wanted()):
            return None
        self.size -= left
        pieces, first = self._pieces, memoryview(self._pieces[0])
        parts, left = [], left - PREFIX.size
        pieces[0] = first[PREFIX.size :]
        if not self.size:  # Nothing follows it, so its pieces need no measuring.
            parts, left = list(pieces), 0
            pieces.clear()
        while pieces and len(pieces[0]) <= left:
            parts.append(piece := pieces.popleft())
            left -= len(piece)
        if left:
            shared = memoryview(pieces[0])  # with the next message
            parts.append(shared[:left])
            pieces[0] = shared[left:]
        return b"".join(parts), first[0] == 1


def malformed(fault: str) -> ServingError:
    """gRPC's rule is that a fault in the framing is INTERNAL, whoever is to blame."""
    return InvalidRequest(fault, grpc_code="INTERNAL")


def timeout_seconds(value: bytes) -> float:
    if match := _TIMEOUT.fullmatch(value):
        return int(match[1]) * _SECONDS[match[2]]
    given = quoted(value.decode("latin-1"))
    raise malformed(f'grpc-timeout must be a number and a unit, such as "500m", got {given}')


def status_headers(code: str, details: str) -> list[tuple[bytes, bytes]]:
    text = quote(details, _UNESCAPED)
    # HTTP/2 allows no space at either end of a value.
    text = re.sub("^ | $", "%20", text)
    return [(b"grpc-status", _NUMBERS[code]), (b"grpc-message", text.encode())]
