"""The parts of an HTTP reply that every route shares, and replies that are sent in pieces."""

from collections.abc import Iterable, Iterator
from email.utils import formatdate
from http import HTTPStatus
from itertools import chain

import orjson

from kserve_v2.front.codecs.codec import JSON, Body
from kserve_v2.front.codecs.compression import choose_coding, compress
from kserve_v2.front.codecs.openai.fields import write_error
from kserve_v2.observability.failures import report_failure
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import RawHeaders

_PHRASES = {each.value: each.phrase for each in HTTPStatus}
EVENTS = b"content-type: text/event-stream; charset=utf-8\r\ncache-control: no-cache\r\n"
_ADVICE = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}
_COMPRESS_AT_ONCE = 1 << 17


class _FirstLines(dict[int, bytes]):
    """Each status's line, and the date. The listener clears it every second."""

    def __missing__(self, status: int) -> bytes:
        lines = (
            f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\ndate: {formatdate(usegmt=True)}\r\n"
        )
        self[status] = encoded = lines.encode()
        return encoded


FIRST_LINES = _FirstLines()


def error_reply(
    error: ServingError, headers: RawHeaders, own_id: str = "", as_openai: bool = False
) -> tuple[int, bytes, bytes]:
    """It also logs the failure."""
    id, message = report_failure(error, headers, own_id)
    lines = b"%b%bx-request-id: %b\r\n" % (JSON, _ADVICE.get(error.status, b""), id.encode())
    return (
        error.status,
        lines,
        write_error(error, message) if as_openai else orjson.dumps({"error": message}),
    )


def compressed(lines: bytes, body: Body, accept_encoding: bytes) -> tuple[bytes, Body]:
    """The reply in a coding that the caller accepts, if that is worth it."""
    pieces = pieces_of(body)
    size = sum(map(len, pieces)) if isinstance(pieces, list) else _COMPRESS_AT_ONCE
    if not (coding := choose_coding(accept_encoding, size)):
        return lines, body
    lines += b"content-encoding: %b\r\nvary: accept-encoding\r\n" % coding
    steps = compress(pieces, coding)
    return lines, b"".join(steps) if size < _COMPRESS_AT_ONCE else steps


def event_of(body: Body) -> Iterable[bytes | memoryview]:
    if isinstance(body, bytes):
        return [b"data: %b\n\n" % body]
    return chain([b"data: "], body, [b"\n\n"])


def broken_off(error: ServingError) -> Iterator[bytes]:
    """The end of a body whose status has gone. The caller must not take it to be whole."""
    yield b""
    raise error


def pieces_of(body: Body) -> list[bytes | memoryview] | Iterator[bytes]:
    return [body] if isinstance(body, bytes) else body


def lines_of(headers: RawHeaders) -> bytes:
    return b"".join(b"%b: %b\r\n" % each for each in headers if each[0] != b"content-length")
