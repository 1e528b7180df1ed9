"""The generate extension, whose flat bodies have a key for each tensor."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast
from urllib.parse import parse_qsl

from kserve_v2.front.codecs import function_calls
from kserve_v2.front.codecs.codec import JSON, QUERY, Encode, Encoded
from kserve_v2.front.codecs.json_data import from_json, nesting_of
from kserve_v2.front.codecs.json_text import parse_optional_object
from kserve_v2.front.codecs.json_writer import flat, write_json
from kserve_v2.front.codecs.plain_inputs import from_columns
from kserve_v2.front.codecs.v2_requests import decode_document, read_parameters
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import bad_input


def decode_generate(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    """A body that is shaped for `infer` gets replies of that shape."""
    document = parse_optional_object(body)
    tensors = document.get("inputs")
    if type(tensors) is list and tensors and type(tensors[0]) is dict:
        return decode_document(document, None, target, only_json=True)
    if target.signature.is_function:
        request = function_calls.from_generate(document, headers, target)
        return request, partial(_encode_result, target)
    request = _decode_flat(
        document,
        target,
        _usual_outputs(target.signature, headers) if "text_input" in document else (),
    )
    return request, partial(_encode_flat, target.dialect.non_finite)


def _usual_outputs(signature: Signature, headers: Mapping[bytes, bytes]) -> tuple[str, ...]:
    """A language model that can also give a pipeline's `output` gives its text on this route."""
    if signature.streams_on_request and signature.default_outputs == ("output", "text_output"):
        is_named = "outputs" in dict(parse_qsl(headers.get(QUERY, b"").decode("latin-1")))
        return () if is_named else ("text_output",)
    return ()


def _decode_flat(
    document: dict[str, Any], target: Target, outputs: tuple[str, ...]
) -> InferRequest:
    signature, batched = target.signature, target.batched
    inputs: Tensors = {}
    id, others = "", {}
    for key, value in document.items():
        if spec := signature.inputs_by_name.get(key):
            if spec.json or spec.untyped or (signature.takes_table and len(spec.shape) == 1):
                inputs |= from_columns({key: value}, signature, loosely=True)
            elif value is not None:
                inputs[key] = from_json(key, spec.datatype, _shape_of(spec, value, batched), value)
        elif key == "id":
            if not isinstance(value, str | None):
                raise InvalidRequest(f'"id" must be a string, got {quoted(value)}')
            id = value or ""
        elif key != "parameters":
            others[key] = value
    parameters = read_parameters({"parameters": others}, "the request")
    for key, value in read_parameters(document, "the request").items():
        if spec := signature.inputs_by_name.get(key):  # Triton reads these as it does the top.
            inputs[key] = from_json(key, spec.datatype, _shape_of(spec, value, batched), value)
        else:
            parameters[key] = value
    request = target.request(inputs, parameters, outputs)
    request.id = id
    return request


def _shape_of(spec: TensorSpec, value: Any, batched: bool) -> tuple[int, ...]:
    """Nesting to the full rank gives the shape. Otherwise the last free dimension takes the
    values that are left, and the rows are that only if there is no other."""
    nesting = nesting_of(value)
    if len(nesting) == len(spec.shape):
        return nesting
    if batched and len(nesting) == len(spec.shape) - 1 > 1:
        return (1, *nesting)
    shape = [abs(size) for size in spec.shape]
    free = [axis for axis, size in enumerate(spec.shape) if size == -1]
    count, fixed = math.prod(nesting), math.prod(shape)
    if free and fixed:
        shape[free[-1]] = count // fixed
    if math.prod(shape) != count:
        raise bad_input(spec.name, f"{count} values cannot fill shape {list(spec.shape)}")
    return tuple(shape)


def _encode_result(target: Target, response: InferResponse) -> Encoded:
    if (result := function_calls.result_of(response, target)) is None:
        return _encode_flat(target.dialect.non_finite, response)
    status, lines, body = _encode_flat(target.dialect.non_finite, replace(response, outputs={}))
    return status, lines, b'%b,"output":%b}' % (cast(bytes, body)[:-1], result)


def _encode_flat(spelling: str, response: InferResponse) -> Encoded:
    document: dict[str, Any] = response.parameters | ({"id": response.id} if response.id else {})
    document |= {"model_name": response.model_name, "model_version": response.model_version}
    for name, array in (response.outputs or {}).items():
        data = flat(name, array)
        document[name] = data[0] if array.size == 1 else data
    return 200, JSON, write_json(document, spelling)
