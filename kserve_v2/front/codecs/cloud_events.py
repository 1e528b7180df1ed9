"""A call inside a CloudEvent, which gets an event of the same mode in reply."""

import json
import re
import string
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import quote

from kserve_v2.front.codecs.codec import Decode, Encode, Encoded
from kserve_v2.front.codecs.json_text import parse_optional_object
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.errors import InvalidRequest, listed
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target

_STRUCTURED = b"application/cloudevents+json"
_REQUIRED = ("specversion", "id", "source", "type")
# These describe the caller's own event and its data.
_NOT_KEPT = ("id", "time", "datacontenttype", "dataschema")
_UNQUOTED = string.punctuation + " "  # The caller's values are quoted already.
_HEADER = re.compile(rb"ce-([a-z0-9_-]+)")


def decode_event(
    decode: Decode, body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    """`decode` reads the event's data, or the whole body if that is no event."""
    if b"ce-specversion" in headers:
        request, encode = decode(body, headers, target)
        given = {
            match[1].decode(): value.decode("latin-1")
            for name, value in headers.items()
            if (match := _HEADER.fullmatch(name))
        }
        return request, partial(_encode_binary, encode, _kept(given, target.dialect))
    is_declared = headers.get(b"content-type", b"").lower().startswith(_STRUCTURED)
    if not is_declared and b'"specversion"' not in body:
        return decode(body, headers, target)
    event = parse_optional_object(body)
    if missing := [key for key in (*_REQUIRED, "data") if key not in event]:
        if is_declared:
            raise InvalidRequest(f"the CloudEvent lacks {listed(missing)}; add what is missing")
        return decode(body, headers, target)
    if is_declared:  # The reply's data goes inside JSON, so it cannot be CSV.
        headers = {**headers, b"accept": b"application/json"}
    # The standard library keeps NaN and large integers as the caller wrote them.
    request, encode = decode(json.dumps(event.pop("data")).encode(), headers, target)
    if is_declared:
        encode = partial(_encode_structured, encode, _kept(event, target.dialect))
    return request, encode


def _kept(given: dict[str, Any], dialect: Dialect) -> dict[str, Any]:
    kept = given if dialect.event_keeps_attributes else {}
    kept = {name: value for name, value in kept.items() if name not in _NOT_KEPT}
    return {
        "specversion": "1.0",
        **kept,
        "type": dialect.event_type,
        "source": dialect.event_source,
    }


def _stamped(attributes: dict[str, Any]) -> dict[str, Any]:
    return attributes | {"id": str(uuid.uuid4()), "time": datetime.now(UTC).isoformat()}


def _encode_binary(encode: Encode, attributes: dict[str, Any], response: InferResponse) -> Encoded:
    status, lines, body = encode(response)
    for name, value in _stamped(attributes).items():
        lines += f"ce-{name}: {quote(value, _UNQUOTED, errors='replace')}\r\n".encode()
    return status, lines, body


def _encode_structured(
    encode: Encode, attributes: dict[str, Any], response: InferResponse
) -> Encoded:
    status, _, data = encode(response)
    head = json.dumps(_stamped(attributes))[:-1].encode() + b', "data": '
    body = (
        head + data + b"}" if isinstance(data, bytes) else chain([head], map(bytes, data), [b"}"])
    )
    return status, b"content-type: %b\r\n" % _STRUCTURED, body
