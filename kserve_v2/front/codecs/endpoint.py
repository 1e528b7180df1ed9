"""An endpoint's one route for predictions, which takes a v2 body, a v1 body or lines of rows."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from kserve_v2.front.codecs.call_options import preferred_type
from kserve_v2.front.codecs.codec import Encode, Encoded
from kserve_v2.front.codecs.csv_table import decode_text
from kserve_v2.front.codecs.json_tables import FRAME_KEYS
from kserve_v2.front.codecs.json_text import parse_document
from kserve_v2.front.codecs.predictions import decode_prediction, read_body
from kserve_v2.front.codecs.reply_table import write_csv
from kserve_v2.front.codecs.row_lines import (
    Lines,
    lined_up,
    read_csv_lines,
    read_json_lines,
    write_json_lines,
)
from kserve_v2.front.codecs.v1 import decode_v1_document, encode_predictions
from kserve_v2.front.codecs.v1_route import pass_v1
from kserve_v2.front.codecs.v2_requests import decode_document, decode_request
from kserve_v2.protocol.endpoint import Endpoint
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.forms import media_type
from kserve_v2.protocol.messages import InferRequest, InferResponse, TensorTypes
from kserve_v2.protocol.target import Target

_JSON, _CSV = "application/json", "text/csv"
_JSON_LINES = ("application/jsonlines", "application/jsonl", "application/x-ndjson")
_REPLY_TYPES = (_JSON, _CSV, *_JSON_LINES, "application/*", "*/*")
_V1_KEYS = ("instances", "inputs", *FRAME_KEYS)
_LENGTH = b"inference-header-content-length"
_LENGTH_LINE = re.compile(rb"%b: (\d+)" % _LENGTH)
# A platform passes on few headers, so the content type may say the same as that one.
_SIZE = "json-header-size"


def decode_for_endpoint(
    endpoint: Endpoint, body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    for name in endpoint.refused_headers:
        if name.lower().encode() in headers:
            raise InvalidRequest(f"{name} is not supported, as one model answers; leave it out")
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    kind, more = media_type(content_type)
    # The last is what curl sends with any body.
    is_json = kind in ("", _JSON, "application/x-www-form-urlencoded") or kind.endswith("+json")
    if _SIZE in more:
        headers = {**headers, _LENGTH: more[_SIZE].encode("latin-1")}
    document = parse_document(body) if is_json and _LENGTH not in headers else None
    if _LENGTH in headers or _is_v2(document):
        request, encode = (
            decode_document(document, None, target)
            if document and not target.dialect.unread_infer
            else decode_request(body, headers, target)
        )
        encode, lines = partial(_with_size_in_type, encode, endpoint.binary_type), None
    elif target.dialect.unread_v1:
        return pass_v1(body, headers, target)
    elif type(document) is dict and document.keys().isdisjoint(_V1_KEYS):
        (request, encode), lines = (
            decode_prediction(body, {b"content-type": _JSON.encode()}, target),
            None,
        )
    elif is_json:
        document = document if type(document) is dict else {"instances": document}
        (request, encode), lines = decode_v1_document(document, target), None
    else:
        request, encode, lines = _decode_other(body, content_type, headers, target)
    accept = headers.get(b"accept") or b"*/*"
    wanted = preferred_type(accept, _REPLY_TYPES)
    if not wanted and _LENGTH not in headers and not _is_v2(document):
        fault = f"the reply cannot be {quoted(accept.decode('latin-1'))}"
        raise InvalidRequest(f"{fault}; accept {_JSON}, {_CSV} or {_JSON_LINES[0]}", 406)
    lines = lines if endpoint.line_for_line else None
    if wanted == "*/*":
        wanted = endpoint.default_accept or (kind if lines else _JSON)
    if wanted in (_CSV, *_JSON_LINES):
        encode = partial(_encode_lines, wanted, target, request.form.inputs, lines)
    return request, encode


def _is_v2(document: Any) -> bool:
    inputs = document.get("inputs") if type(document) is dict else None
    first = inputs[0] if type(inputs) is list and inputs else None
    return type(first) is dict and {"name", "datatype", "shape"} <= first.keys()


def _decode_other(
    body: bytes, content_type: str, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode, Lines | None]:
    kind, encode = (
        media_type(content_type)[0],
        partial(encode_predictions, False, target.dialect.non_finite),
    )
    if kind in _JSON_LINES:
        rows, lines = read_json_lines(body, target.signature)
        return *decode_v1_document({"instances": rows}, target), lines
    if kind != _CSV:
        request, skipped = read_body(body, headers, target)
        if skipped:
            raise InvalidRequest(f"line {skipped[0]} is not a row of values; remove it")
        return request, encode, None
    inputs, lines = read_csv_lines(decode_text(body, content_type), target.signature)
    table_type = target.dialect.columns_content_type if len(inputs) > 1 else ""
    request = target.request(inputs, {"content_type": table_type} if table_type else {})
    request.bytes_were_text = True
    return request, encode, lines


def _with_size_in_type(encode: Encode, binary_type: str, response: InferResponse) -> Encoded:
    status, lines, body = encode(response)
    if size := _LENGTH_LINE.search(lines):
        kind = f"{binary_type};{_SIZE}={int(size[1])}"
        lines = lines.replace(b"application/octet-stream", kind.encode())
    return status, lines, body


def _encode_lines(
    kind: str, target: Target, sent: TensorTypes, lines: Lines | None, response: InferResponse
) -> Encoded:
    outputs = response.outputs or {}
    if kind == _CSV:
        body = write_csv(outputs, sent, target.signature, bare=True)
    else:
        rows = max((shape[0] for _, _, shape in sent if shape), default=1)
        body = write_json_lines(outputs, rows, target.dialect.non_finite)
    if lines:
        body = lined_up(body if isinstance(body, bytes) else b"".join(body), lines)
    return 200, b"content-type: %b\r\n" % kind.encode(), body
