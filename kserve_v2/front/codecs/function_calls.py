"""Plain bodies for a model that is a function: its arguments by name, and its result as it is.

An argument's JSON value crosses to the worker unchanged, inside a BYTES tensor, because a tensor of
its own datatype could hold no null and no uneven list. The function's hints judge it there.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from kserve_v2.front.codecs.call_options import prefers_csv
from kserve_v2.front.codecs.codec import JSON, QUERY, Encode, Encoded
from kserve_v2.front.codecs.json_text import parse_document
from kserve_v2.front.codecs.plain_inputs import from_columns, is_record
from kserve_v2.front.codecs.uploaded_inputs import VAGUE_TYPES, Found, from_body
from kserve_v2.front.codecs.v2_requests import read_parameters
from kserve_v2.protocol.datatypes import Array, Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted, suggestion
from kserve_v2.protocol.forms import media_type
from kserve_v2.protocol.messages import InferRequest, InferResponse, Parameters, Tensors
from kserve_v2.protocol.specs import AS_JSON, Signature, TensorSpec
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import bad_input

Headers = Mapping[bytes, bytes]
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}[\[{]")


def from_any_body(body: bytes, headers: Headers, target: Target) -> tuple[InferRequest, list[int]]:
    """The request, and the lines of a CSV file that were passed over."""
    content_type, signature = headers.get(b"content-type", b"").decode("latin-1"), target.signature
    kind, only = media_type(content_type)[0], _only_input(signature)
    is_json, takes = kind.endswith(("/json", "+json")), _kind(only)
    if kind in VAGUE_TYPES and takes != "file" and (kind, takes) != ("text/plain", "text"):
        is_number = only and only.shape == (1,) and only.datatype is not Datatype.BYTES
        is_json = bool(_JSON_START.match(body) or (is_number and b"=" not in body))
        content_type = "text/csv" if takes == "table" else content_type
    if not body and (is_json or takes != "text"):
        return _request({}, {}, headers, target), []
    if is_json:
        return _from_value(parse_document(body), {}, headers, target), []
    found = Found()
    inputs = from_body(body, content_type, signature, found)
    for name in signature.parameters.keys() & inputs.keys():
        values = inputs.pop(name).ravel().tolist()
        if len(values) != 1:
            raise InvalidRequest(f"parameter {quoted(name)} takes one value, got {len(values)}")
        found.parameters[name] = _text(name, values[0]) if type(values[0]) is bytes else values[0]
    return _request(inputs, found.parameters, headers, target), found.skipped_lines


def from_v1(
    document: dict[str, Any], headers: Headers, target: Target
) -> tuple[InferRequest, bytes]:
    """The request, and the reply with `%b` in place of the result."""
    keys, frame = document.keys() - {"parameters"}, b'{"predictions":%b}'
    if keys not in ({"instances"}, {"inputs"}):
        raise InvalidRequest(f'send "instances" or "inputs"; got {listed(document)}')
    value, needed = document[key := keys.pop()], _needed(target.signature)
    if key == "instances" and not (needed and all(spec.shape[0] == -1 for spec in needed)):
        if type(value) is not list or len(value) != 1:
            raise InvalidRequest('the model takes one item at a time; send one in "instances"')
        value, frame = value[0], b'{"predictions":[%b]}'
    return _from_value(value, read_parameters(document, "the request"), headers, target), frame


def from_generate(document: dict[str, Any], headers: Headers, target: Target) -> InferRequest:
    keys = (document.keys() & {"id", "parameters"}).difference(_names(target.signature))
    own = {key: document.pop(key) for key in keys}
    if not isinstance(id := own.get("id"), str | None):
        raise InvalidRequest(f'"id" must be a string, got {quoted(id)}')
    request = _from_value(document, read_parameters(own, "the request"), headers, target)
    request.id = id or ""
    return request


def result_of(response: InferResponse, target: Target) -> bytes | None:
    """As JSON text. None if the caller asked for tensors."""
    if (outputs := response.outputs or {}).keys() != {AS_JSON}:
        return None
    text = b",".join(outputs[AS_JSON].flat)
    has_rows = target.signature.outputs_by_name[AS_JSON].shape == (-1,)
    return b"[%b]" % text if has_rows else text


def result_or(encode_tensors: Encode, target: Target, frame: bytes) -> Encode:
    return partial(_encode, encode_tensors, target, frame)


def _encode(otherwise: Encode, target: Target, frame: bytes, response: InferResponse) -> Encoded:
    result = result_of(response, target)
    return otherwise(response) if result is None else (200, JSON, frame % result)


def _from_value(
    value: Any, parameters: Parameters, headers: Headers, target: Target
) -> InferRequest:
    signature, inputs = target.signature, {}
    for name, each in _by_name(value, signature).items():
        if spec := signature.inputs_by_name.get(name):
            inputs[name] = _tensor(spec, each, target)
        elif name not in signature.parameters:
            hint = suggestion(name[:128], _names(signature)) if signature.inputs else "send none"
            raise bad_input(name, f"no such input; {hint}")
        elif name in parameters:
            raise _twice(name)
        elif each is not None or "default" in signature.parameters[name]:
            parameters[name] = each
    return _request(inputs, parameters, headers, target)


def _by_name(value: Any, signature: Signature) -> dict[str, Any]:
    """A body that names no argument is the value of the only one that is needed."""
    only, names = _only_input(signature), _names(signature)
    takes_records = _kind(only) in ("json", "table")
    if is_record(value):
        is_bare = takes_records and value.keys().isdisjoint(names)
        if not (only and is_bare and (value or not only.optional)):
            return dict(value)
    elif type(value) is list and value and is_record(value[0]) and not takes_records:
        for index, row in enumerate(value):
            if not is_record(row) or row.keys() != value[0].keys():
                raise InvalidRequest(f"row {index} must have the keys {listed(value[0])}")
        return {name: [row[name] for row in value] for name in value[0]}
    if only is None:
        raise InvalidRequest(f"the model takes {listed(names)}; send an object with those keys")
    return {only.name: value}


def _tensor(spec: TensorSpec, value: Any, target: Target) -> Array:
    kind = _kind(spec)
    if value is not None and kind in ("array", "file", "image"):
        return from_columns({spec.name: value}, target.signature, loosely=True)[spec.name]
    if spec.shape[0] == -1 and kind != "table" and type(value) not in (list, type(None)):
        value = [value]  # One row needs no list around it.
    if spec.shape[0] == -1 and type(value) is list:
        return object_array(value, (len(value),))
    return object_array([value], ())


def _request(
    inputs: Tensors, parameters: Parameters, headers: Headers, target: Target
) -> InferRequest:
    """The query may hold arguments too."""
    wants_tensors = b"accept" in headers and prefers_csv(headers[b"accept"])
    query = headers.get(QUERY, b"").decode("latin-1")
    for raw_name, raw in parse_qsl(query, True, encoding="latin-1") if query else ():
        name, text = raw_name.encode("latin-1").decode(errors="replace"), raw.encode("latin-1")
        wants_tensors |= name == "outputs"
        if spec := target.signature.inputs_by_name.get(name):
            if name in inputs:
                raise _twice(name)
            inputs[name] = _from_query(spec, text, target)
    return target.request(inputs, parameters, () if wants_tensors else (AS_JSON,))


def _from_query(spec: TensorSpec, text: bytes, target: Target) -> Array:
    if spec.datatype is Datatype.BYTES:
        return object_array([text], (1,))
    try:
        return _tensor(spec, parse_document(text.lower()), target)
    except InvalidRequest:
        raise bad_input(
            spec.name, f"it takes {spec.datatype}, got {quoted(_text(spec.name, text))}"
        ) from None


def _text(name: str, value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise InvalidRequest(f"{quoted(name)} is not UTF-8; encode it so") from None


def _twice(name: str) -> InvalidRequest:
    return InvalidRequest(f"{quoted(name)} is given twice; send it once")


def _names(signature: Signature) -> list[str]:
    return [*signature.inputs_by_name, *signature.parameters]


def _needed(signature: Signature) -> list[TensorSpec]:
    return [spec for spec in signature.inputs if not spec.optional] or list(signature.inputs)


def _only_input(signature: Signature) -> TensorSpec | None:
    return needed[0] if len(needed := _needed(signature)) == 1 else None


def _kind(spec: TensorSpec | None) -> str:
    return str(spec.schema.get("x-kind", "")) if spec else ""
