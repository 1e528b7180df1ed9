"""A request's fields, and the values that TorchServe gives a handler for them."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from kserve_v2.plugins import read_multipart, read_urlencoded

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
    return {field.name: Field(field.content) for field in read_urlencoded(query)}


def from_body(body: bytes, content_type: str) -> Fields:
    kind = media_type(content_type)
    if kind == "multipart/form-data":
        # TorchServe keeps the type of a file, but not of a plain field.
        return {
            field.name: Field(
                field.content, media_type(field.content_type) if field.is_file else ""
            )
            for field in read_multipart(body, content_type)
        }
    # curl gives this type to any body, so it is believed only of one that starts as a form does.
    if kind == "application/x-www-form-urlencoded" and _FORM_OPENING.match(body):
        return from_query(body)
    return {"body": Field(body, kind)}


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()
