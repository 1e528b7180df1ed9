"""The fields of a form, in the order sent."""

from email.message import Message
from typing import Any
from urllib.parse import unquote_to_bytes

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from kserve_v2.protocol.errors import InvalidRequest

MAX_FIELDS = 4096

Fields = dict[str, list[bytes]]


def media_type(content_type: str) -> tuple[str, dict[str, str]]:
    """The type in lower case, and its parameters."""
    message = Message()
    message["content-type"] = content_type[:1024]
    kind = content_type.partition(";")[0].strip().lower()
    return kind, {key: str(value) for key, value in message.get_params([])[1:]}


def read_urlencoded(body: bytes) -> Fields:
    fields: Fields = {}
    for pair in body.replace(b"+", b" ").split(b"&", MAX_FIELDS):
        name, _, value = pair.partition(b"=")
        fields.setdefault(_text(unquote_to_bytes(name)), []).append(unquote_to_bytes(value))
    if body.count(b"&") >= MAX_FIELDS:
        raise _too_many()
    return fields


def read_multipart(body: bytes, boundary: str) -> Fields:
    parts: list[tuple[bytearray, list[bytes]]] = []  # each one's header lines, and its pieces
    ended = []

    def begin() -> None:
        if len(parts) == MAX_FIELDS:
            raise _too_many()
        parts.append((bytearray(), []))

    callbacks: Any = {
        "on_part_begin": begin,
        "on_header_begin": lambda: parts[-1][0].extend(b"\n"),
        "on_header_field": lambda data, start, stop: parts[-1][0].extend(data[start:stop].lower()),
        "on_header_value": lambda data, start, stop: parts[-1][0].extend(data[start:stop]),
        "on_part_data": lambda data, start, stop: parts[-1][1].append(data[start:stop]),
        "on_end": lambda: ended.append(True),
    }
    try:
        MultipartParser(boundary, callbacks).write(body)
    except (FormParserError, ValueError) as error:
        raise InvalidRequest(f"the form is not valid multipart/form-data: {error}") from None
    if not ended:
        raise InvalidRequest("the form is cut short, or its Content-Type has the wrong boundary")
    fields: Fields = {}
    for lines, pieces in parts:
        disposition = bytes(lines).partition(b"\ncontent-disposition")[2].partition(b"\n")[0]
        name = parse_options_header(disposition)[1].get(b"name")
        if name is None:
            raise InvalidRequest("each part of a form needs a name")
        fields.setdefault(_text(name), []).append(b"".join(pieces))
    return fields


def _text(name: bytes) -> str:
    return name.decode(errors="replace")


def _too_many() -> InvalidRequest:
    return InvalidRequest(f"a form may have {MAX_FIELDS} fields; send fewer")
