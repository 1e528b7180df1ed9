"""KServe's v1 protocol, which is also the plain form of TensorFlow Serving and Vertex AI."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kserve_v2.front.codecs import function_calls
from kserve_v2.front.codecs.codec import JSON, Encode, Encoded
from kserve_v2.front.codecs.json_data import NOT_PLAIN, packer_for
from kserve_v2.front.codecs.json_tables import FRAME_KEYS, from_document, from_frame, read_params
from kserve_v2.front.codecs.json_text import parse_optional_object
from kserve_v2.front.codecs.json_writer import (
    LongList,
    as_value,
    in_blocks,
    nested,
    values_in,
    write_json,
)
from kserve_v2.front.codecs.plain_inputs import UNNAMED, from_columns, is_record
from kserve_v2.front.codecs.predictions import read_body, with_skipped_lines
from kserve_v2.front.codecs.v2_requests import read_parameters
from kserve_v2.protocol.datatypes import object_array
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Form, InferRequest, InferResponse, Tensors
from kserve_v2.protocol.parameters import typed
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import Target

SIGNATURE_NAME = "signature_name"  # a parameter that may also stand beside the inputs


class _Matrix(NamedTuple):
    """How a model took so many rows of so many numbers: as its one input."""

    form: Form
    pack: Callable[..., bytes]
    encode: Encode


def decode_v1(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    document = parse_optional_object(body)
    rows, size = document.get("instances"), None
    if type(rows) is list and rows and type(rows[0]) is list and len(document) == 1:
        size = len(rows), len(rows[0])
        if known := target.json_forms.get(size):
            form, pack, encode = known
            ((name, dtype, shape),) = form.inputs
            try:
                if len(rows) == 1 or len(set(map(len, rows))) == 1:
                    array = np.ndarray(shape, dtype, pack(*chain.from_iterable(rows)))
                    return InferRequest(form, {name: array}, "", True), encode
            except NOT_PLAIN:
                pass
    if target.signature.is_function:
        request, frame = function_calls.from_v1(document, headers, target)
        usual = partial(encode_predictions, False, target.dialect.non_finite)
        return request, function_calls.result_or(usual, target, frame)
    request, encode = decode_v1_document(document, target)
    if size and rows and rows[0] and type(rows[0][0]) in (int, float):
        _remember_matrix(size, request.form, encode, target)
    return request, encode


def decode_invocation(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    """MLflow's `/invocations`, which is v1 with CSV too, and with `json` outputs as values."""
    if b"csv" in headers.get(b"content-type", b"").lower():
        request, skipped = read_body(body, headers, target)
        encode = with_skipped_lines(
            partial(encode_predictions, False, target.dialect.non_finite), skipped
        )
    else:
        request, encode = decode_v1(body, headers, target)
    names = [spec.name for spec in target.signature.outputs if spec.json]
    return request, partial(_encode_as_values, encode, names) if names else encode


def _encode_as_values(encode: Encode, names: list[str], response: InferResponse) -> Encoded:
    outputs = dict(response.outputs or {})
    for name in names:
        if name in outputs and (array := outputs[name]).dtype.hasobject:
            outputs[name] = object_array([*map(as_value, array.flat)], array.shape)
    return encode(replace(response, outputs=outputs))


def _remember_matrix(size: tuple[int, int], form: Form, encode: Encode, target: Target) -> None:
    """Only where the spec gives the datatype, and the values have no say in it."""
    if target.signature.check_inputs and len(form.inputs) == 1:
        ((name, _, shape),) = form.inputs
        spec = target.signature.inputs_by_name.get(name)
        if spec and (pack := packer_for(spec.datatype, shape)):
            target.json_forms.remember(size, _Matrix(form, pack, encode), 0)


def decode_v1_document(document: dict[str, Any], target: Target) -> tuple[InferRequest, Encode]:
    signature, dialect = target.signature, target.dialect
    given: Any = document.get("inputs")
    given = document.get("instances") if given is None else given
    parameters = read_parameters(document, "the request", dialect.free_parameters)
    if SIGNATURE_NAME in document and SIGNATURE_NAME in signature.parameters:
        parameters[SIGNATURE_NAME], signature = _chosen(document[SIGNATURE_NAME], signature)
    if dialect.v1_columns and "inputs" in document:
        request = target.request(_whole_tensors(document, signature), parameters)
        return request, partial(_encode_whole, dialect.non_finite)
    # Such a model declares no tensors, but can be told that its inputs are a table's columns.
    table_type = dialect.columns_content_type
    if "params" in document:
        parameters |= read_params(document)
    if not document.keys().isdisjoint(FRAME_KEYS):
        inputs, is_named = from_frame(document, signature), True
    elif is_record(given) or type(given) is list:
        inputs = from_document(given, signature, is_table=bool(table_type))
        is_named = is_record(given) or is_record(given[0])
    else:
        raise InvalidRequest(f'send "instances", a list of rows, or "inputs"; got {quoted(given)}')
    if table_type and (is_named or len(inputs) > 1) and all(a.ndim == 1 for a in inputs.values()):
        parameters.setdefault("content_type", table_type)
    # One instance may have been the whole of each tensor, for a model that has no rows.
    was_unwrapped = (
        type(given) is list
        and len(given) == 1
        and any(array.shape[:1] != (1,) for array in inputs.values())
        and not (is_named or table_type)
    )
    request = target.request(inputs, parameters)
    request.bytes_were_text = not _has_b64(given)
    return request, partial(encode_predictions, was_unwrapped, dialect.non_finite)


def _chosen(name: Any, signature: Signature) -> tuple[str, Signature]:
    """The specs are those of the default, and fit the others only if the server checks them."""
    name = typed(SIGNATURE_NAME, "string", name or "")
    is_default = name in ("", signature.parameters[SIGNATURE_NAME].get("default"))
    return name, signature if is_default or signature.check_inputs else Signature("", (), ())


def _whole_tensors(document: dict[str, Any], signature: Signature) -> Tensors:
    given, names = document["inputs"], list(signature.inputs_by_name) or [UNNAMED]
    if "instances" in document:
        raise InvalidRequest('the body has "instances" and "inputs"; send one of them')
    if not is_record(given) and len(names) > 1:
        raise InvalidRequest(f'"inputs" must be an object with the keys {listed(names)}')
    return from_columns(given if is_record(given) else {names[0]: given}, signature)


def _encode_whole(spelling: str, response: InferResponse) -> Encoded:
    outputs = {name: nested(name, array) for name, array in (response.outputs or {}).items()}
    only = next(iter(outputs.values())) if len(outputs) == 1 else outputs
    return 200, JSON, write_json({"outputs": only}, spelling)


def _has_b64(value: Any) -> bool:
    """Going by the first row."""
    while type(value) is list and value:
        value = value[0]
    if is_record(value):
        return any(_has_b64(each) for each in value.values() if not is_record(each))
    return type(value) is dict


def encode_predictions(was_unwrapped: bool, spelling: str, response: InferResponse) -> Encoded:
    arrays = response.outputs or {}
    if was_unwrapped:
        arrays = {name: array[None] for name, array in arrays.items()}
    if len(arrays) == 1:
        ((name, array),) = arrays.items()
        predictions = nested(name, array)
    elif len(rows := {array.shape[:1] for array in arrays.values()}) == 1 and rows != {()}:
        values = sum(map(values_in, arrays.values()))
        predictions = in_blocks(rows.pop()[0], values, partial(_records, arrays))
    else:
        predictions = {name: nested(name, array) for name, array in arrays.items()}
    return 200, JSON, write_json({"predictions": predictions}, spelling)


def _records(arrays: Tensors, rows: slice) -> list[dict[str, Any]]:
    columns = []
    for name, array in arrays.items():
        column = nested(name, array[rows])
        if type(column) is LongList:
            column = [nested(name, array[index, ...]) for index in range(len(array))[rows]]
        columns.append(column)
    return [dict(zip(arrays, row, strict=True)) for row in zip(*columns, strict=True)]
