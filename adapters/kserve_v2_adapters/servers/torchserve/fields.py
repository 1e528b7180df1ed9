"""A request's fields, and the values that TorchServe gives a handler for them."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from kserve_v2 import InvalidRequest

_MOST_FIELDS = 4096
_FORM_OPENING = re.compile(rb"[\w.%+~*\[\]-]+=")


class Field(NamedTuple):
    content: bytes
    content_type: str = ""

    def value(self) -> Any:
        """A new value each time: a handler may change it, and a failed batch runs again."""
        with suppress(ValueError, RecursionError):
            if self.content_type == "application/json":
                return json.loads(self.content.decode())
            if self.content_type.startswith("text"):
                return self.content.decode()
        return bytearray(self.content)


Fields = dict[str, Field]


def from_query(query: bytes) -> Fields:
    if query.count(b"&") >= _MOST_FIELDS:
        raise _too_many()
    pairs = (pair.partition(b"=") for pair in query.replace(b"+", b" ").split(b"&") if pair)
    return {
        unquote_to_bytes(name).decode(errors="replace"): Field(unquote_to_bytes(value))
        for name, _, value in pairs
    }


def from_body(body: bytes, content_type: str) -> Fields:
    kind = media_type(content_type)
    if kind == "multipart/form-data":
        options = parse_options_header(content_type.encode())[1]
        return _from_multipart(body, options.get(b"boundary", b""))
    # curl gives this type to any body, so it is believed only of one that starts as a form does.
    if kind == "application/x-www-form-urlencoded" and _FORM_OPENING.match(body):
        return from_query(body)
    return {"body": Field(body, kind)}


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _from_multipart(body: bytes, boundary: bytes) -> Fields:
    parts: list[tuple[list[tuple[bytearray, bytearray]], bytearray]] = []  # headers, and content
    ended = []

    def begin_part() -> None:
        if len(parts) == _MOST_FIELDS:
            raise _too_many()
        parts.append(([], bytearray()))

    callbacks: Any = {
        "on_part_begin": begin_part,
        "on_header_begin": lambda: parts[-1][0].append((bytearray(), bytearray())),
        "on_header_field": lambda data, start, stop: parts[-1][0][-1][0].extend(data[start:stop]),
        "on_header_value": lambda data, start, stop: parts[-1][0][-1][1].extend(data[start:stop]),
        "on_part_data": lambda data, start, stop: parts[-1][1].extend(data[start:stop]),
        "on_end": lambda: ended.append(True),
    }
    try:
        MultipartParser(boundary, callbacks).write(body)
    except (FormParserError, ValueError) as error:
        raise InvalidRequest(f"the form is not valid multipart/form-data: {error}") from None
    if not ended:
        raise InvalidRequest("the form is cut short, or its Content-Type has the wrong boundary")
    fields = {}
    for lines, content in parts:
        headers = {bytes(name).lower(): bytes(value) for name, value in lines}
        options = parse_options_header(headers.get(b"content-disposition", b""))[1]
        if b"name" not in options:
            raise InvalidRequest("each part of a form needs a name")
        # TorchServe keeps the type of a file, but not of a plain field.
        kind = headers.get(b"content-type", b"") if b"filename" in options else b""
        name = options[b"name"].decode(errors="replace")
        fields[name] = Field(bytes(content), media_type(kind.decode("latin-1")))
    return fields


def _too_many() -> InvalidRequest:
    return InvalidRequest(f"a form may have {_MOST_FIELDS} fields; send fewer")
