"""The fields of a form, in the order sent."""

from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from kserve_v2.protocol.errors import InvalidRequest

MAX_FIELDS = 4096


class FormField(NamedTuple):
    name: str
    content: bytes
    content_type: str = ""
    is_file: bool = False


def media_type(content_type: str) -> tuple[str, dict[str, str]]:
    """The type in lower case, and its parameters."""
    message = Message()
    message["content-type"] = content_type[:1024]
    kind = content_type.partition(";")[0].strip().lower()
    return kind, {key: str(value) for key, value in message.get_params([])[1:]}


def read_urlencoded(body: bytes) -> list[FormField]:
    """The fields of a query string or of an `application/x-www-form-urlencoded` body."""
    _check_count(body.count(b"&") + 1)
    pairs = (pair.partition(b"=") for pair in body.replace(b"+", b" ").split(b"&") if pair)
    return [
        FormField(unquote_to_bytes(name).decode(errors="replace"), unquote_to_bytes(value))
        for name, _, value in pairs
    ]


def read_multipart(body: bytes, content_type: str) -> list[FormField]:
    """The fields of a `multipart/form-data` body."""
    # A model's own environment needs this library only if the model is sent such forms.
    from python_multipart.exceptions import FormParserError
    from python_multipart.multipart import MultipartParser

    parts: list[tuple[list[tuple[bytearray, bytearray]], list[bytes]]] = []  # headers, and content
    ended = []

    def begin_part() -> None:
        parts.append(([], []))
        _check_count(len(parts))

    callbacks: Any = {
        "on_part_begin": begin_part,
        "on_header_begin": lambda: parts[-1][0].append((bytearray(), bytearray())),
        "on_header_field": lambda data, start, stop: parts[-1][0][-1][0].extend(data[start:stop]),
        "on_header_value": lambda data, start, stop: parts[-1][0][-1][1].extend(data[start:stop]),
        "on_part_data": lambda data, start, stop: parts[-1][1].append(data[start:stop]),
        "on_end": lambda: ended.append(True),
    }
    try:
        MultipartParser(media_type(content_type)[1].get("boundary", ""), callbacks).write(body)
    except (FormParserError, ValueError) as error:
        raise InvalidRequest(f"the form is not valid multipart/form-data: {error}") from None
    if not ended:
        raise InvalidRequest("the form is cut short, or its Content-Type has the wrong boundary")
    return [_field(lines, b"".join(pieces)) for lines, pieces in parts]


def _field(lines: list[tuple[bytearray, bytearray]], content: bytes) -> FormField:
    from python_multipart.multipart import parse_options_header

    headers = {bytes(name).lower(): value.decode("latin-1") for name, value in lines}
    options = parse_options_header(headers.get(b"content-disposition"))[1]
    if b"name" not in options:
        raise InvalidRequest("each part of a form needs a name")
    name = options[b"name"].decode(errors="replace")
    return FormField(name, content, headers.get(b"content-type", ""), b"filename" in options)


def _check_count(fields: int) -> None:
    if fields > MAX_FIELDS:
        raise InvalidRequest(f"a form may have {MAX_FIELDS} fields; send fewer")
