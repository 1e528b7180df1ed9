"""Parses JSON, with the byte order mark and the NaN and Infinity tokens that clients write."""

import codecs
import json
import math
from typing import Any

import orjson

from kserve_v2.protocol.errors import InvalidRequest


def parse_object(text: bytes | memoryview) -> dict[str, Any]:
    if text[:3] == codecs.BOM_UTF8:
        text = text[3:]
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        document = _parse_with_tokens(bytes(text), error)
    if type(document) is not dict:
        raise InvalidRequest("the body must be a JSON object")
    return document


def _parse_with_tokens(text: bytes, fault: Exception) -> Any:
    if b"NaN" in text or b"Infinity" in text:
        try:
            document = json.loads(text.decode(), parse_float=_finite, parse_int=_as_orjson_would)
            if b"\\ud" in text or b"\\uD" in text:
                # This parser lets half of a surrogate pair through.
                json.dumps(document, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            fault = error
        else:
            return document
    raise InvalidRequest(f"the body is not valid JSON: {fault}")


def _finite(digits: str) -> float:
    if math.isinf(value := float(digits)):
        raise ValueError("a number is too large for any datatype")
    return value


def _as_orjson_would(digits: str) -> int | float:
    value = int(digits)
    return value if -(1 << 63) <= value < 1 << 64 else _finite(digits)
