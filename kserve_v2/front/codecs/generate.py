"""The generate extension's flat bodies: a key for each tensor."""

import math
from typing import Any

import orjson

from kserve_v2.front.codecs.json_data import from_json, nesting_of, respell, to_json
from kserve_v2.front.codecs.plain_inputs import from_columns
from kserve_v2.front.codecs.v2_requests import read_parameters
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.tensors import bad_input


def decode_flat(document: dict[str, Any], signature: Signature, batched: bool) -> InferRequest:
    request = InferRequest("", {}, {}, (), {}, {}, [])
    others = {}
    for key, value in document.items():
        if spec := signature.inputs_by_name.get(key):
            if spec.json or spec.untyped:
                request.inputs |= from_columns({key: value}, signature, loosely=True)
            elif value is not None:
                shape = _shape_of(spec, value, batched)
                request.inputs[key] = from_json(key, spec.datatype, shape, value)
        elif key == "id":
            if not isinstance(value, str | None):
                raise InvalidRequest(f'"id" must be a string, got {quoted(value)}')
            request.id = value or ""
        elif key != "parameters":
            others[key] = value
    request.parameters = read_parameters({"parameters": others}, "the request")
    for key, value in read_parameters(document, "the request").items():
        if spec := signature.inputs_by_name.get(key):  # Triton reads these as it does the top.
            request.inputs[key] = from_json(
                key, spec.datatype, _shape_of(spec, value, batched), value
            )
        else:
            request.parameters[key] = value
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


def encode_flat(response: InferResponse, dialect: Dialect) -> bytes:
    document: dict[str, Any] = response.parameters | ({"id": response.id} if response.id else {})
    document |= {"model_name": response.model_name, "model_version": response.model_version}
    for name, array in (response.outputs or {}).items():
        data = respell(to_json(name, array), dialect.non_finite)
        document[name] = data[0] if len(data) == 1 else data
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
