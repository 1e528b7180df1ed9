"""Parses JSON, with the byte order mark and the NaN and Infinity tokens that clients write."""

import codecs
import json
import math
from typing import Any

import numpy as np
import orjson

from kserve_v2.protocol.errors import InvalidRequest

# The parser holds the GIL until it has made an object for each value.
MAX_VALUES, MAX_CONTAINERS = 1 << 23, 1 << 20


def parse_object(text: bytes | memoryview) -> dict[str, Any]:
    try:
        document = orjson.loads(text) if len(text) < MAX_CONTAINERS else parse_document(text)
    except orjson.JSONDecodeError:
        document = parse_document(text)
    if type(document) is not dict:
        raise InvalidRequest("the body must be a JSON object")
    return document


def parse_optional_object(body: bytes) -> dict[str, Any]:
    """An empty body is an empty object."""
    return {} if not body or body.isspace() else parse_object(body)


def parse_document(text: bytes | memoryview) -> Any:
    if text[:3] == codecs.BOM_UTF8:
        text = text[3:]
    if len(text) > 2 * MAX_CONTAINERS:
        _check_counts(bytes(text))
    return parse_value(text)


def parse_value(text: bytes | memoryview) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return _parse_with_tokens(bytes(text), error)


def _check_counts(text: bytes) -> None:
    if text.count(b",") < MAX_VALUES and text.count(b"[") + text.count(b"{") <= MAX_CONTAINERS:
        return
    # Those inside strings do not count.
    codes = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = codes[~np.logical_xor.accumulate(codes == ord('"'))].tobytes()
    if (
        outside.count(b",") >= MAX_VALUES
        or outside.count(b"[") + outside.count(b"{") > MAX_CONTAINERS
    ):
        raise InvalidRequest(
            f"the JSON has more than {MAX_VALUES} values, or {MAX_CONTAINERS} lists and objects, "
            "apart from the numbers of an infer call's tensors; send less, or use binary tensors",
            413,
        )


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
