"""Inference messages, raw or typed, to and from numpy."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from kserve_v2.protocol.datatypes import BY_DTYPE, Array, Datatype, narrow_integers, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import (
    DECLARED_SHAPE,
    REGION,
    Form,
    InferRequest,
    InferResponse,
    Parameters,
    TensorTypes,
    types_of,
)
from kserve_v2.protocol.protobuf import INFERENCE, message_classes
from kserve_v2.protocol.target import FormTable, Target
from kserve_v2.protocol.tensors import (
    MAX_TENSORS,
    Declarations,
    as_bytes,
    bad_input,
    data_beside_region,
    from_raw,
    raw_view,
    too_many_tensors,
    wrong_count,
)

ModelInferRequest, ModelInferResponse = message_classes(INFERENCE, "ModelInfer")
# A packed field of floats is a key, a length, and then the same bytes as an array.
_PACKED_KEY = {Datatype.FP32: b"\x32", Datatype.FP64: b"\x3a"}
_RAW_KEY = 7 << 3 | 2
_RAW_OUTPUT_KEY = bytes([6 << 3 | 2])
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_MOST_FIELDS = 4 * MAX_TENSORS
_WIRE_DTYPE = {
    "bool_contents": np.bool_,
    "int_contents": np.int32,
    "int64_contents": np.int64,
    "uint_contents": np.uint32,
    "uint64_contents": np.uint64,
}
_declarations = FormTable()  # a reply's `outputs` field


def split_raw(payload: bytes) -> tuple[bytes, list[memoryview]]:
    """A ModelInferRequest less its raw contents, and those as views: parsing would copy them twice.

    It also counts the fields, as parsing makes a message of 100 bytes from each tensor of 2.
    """
    view, position = memoryview(payload), 0
    rest: list[memoryview] = []
    raw: list[memoryview] = []
    while position < len(payload):
        if len(rest) + len(raw) > _MOST_FIELDS:
            raise too_many_tensors()
        key, start = _read_varint(payload, position)
        if key & 7 in _FIXED_BYTES:
            stop = start + _FIXED_BYTES[key & 7]
        else:
            value, start = _read_varint(payload, start)
            stop = start + (value if key & 7 == 2 else 0)
        if key & 7 not in (0, 2, *_FIXED_BYTES) or stop > len(payload):
            raise _malformed()
        raw.append(view[start:stop]) if key == _RAW_KEY else rest.append(view[position:stop])
        position = stop
    return (b"".join(rest), raw) if raw else (payload, [])


def _read_varint(payload: bytes, start: int) -> tuple[int, int]:
    if start < len(payload) and payload[start] < 128:
        return payload[start], start + 1
    value = 0
    for index, byte in enumerate(payload[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise _malformed()


def _malformed() -> InvalidRequest:
    return InvalidRequest("the message is not a valid ModelInferRequest")


class _Known(NamedTuple):
    """What a message says once its values and its id have been taken out."""

    form: Form
    inputs: list[tuple[int, str, Datatype, tuple[int, ...]]]  # by place; not those in shared memory


def decode_request(
    message: Any, target: Target, raw: Sequence[bytes | memoryview] = ()
) -> tuple[InferRequest, bool]:
    """The request, and whether its tensors were typed. `raw` is from `split_raw`.

    It takes the message apart.
    """
    id, raw = message.id, raw or message.raw_input_contents[:]
    if id:
        message.ClearField("id")
    if not raw:
        return _decode_typed(message, id, target)
    message.ClearField("raw_input_contents")
    if (known := target.grpc_forms.get(key := message.SerializeToString())) is None:
        known = _read_form(message, target, None)
        for entry in message.inputs:
            if entry.contents.ListFields():
                fault = "it has contents as well as raw_input_contents; send one"
                raise bad_input(entry.name, fault)
        target.grpc_forms.remember(key, known, len(key))
    form, declared = known
    if len(raw) != len(declared):
        raise InvalidRequest(
            f"raw_input_contents has {len(raw)} entries for {len(declared)} inputs; send one each"
        )
    inputs = {}
    for index, (_, name, datatype, shape) in enumerate(declared):
        inputs[name] = from_raw(name, datatype, shape, raw[index])
    return InferRequest(form, inputs, id), False


def _decode_typed(message: Any, id: str, target: Target) -> tuple[InferRequest, bool]:
    if len(entries := message.inputs) > MAX_TENSORS:
        raise too_many_tensors()
    contents, counts = [], []
    for entry in entries:
        contents.append(fields := (entry.contents, entry.contents.ListFields()))
        counts.append(sum(len(values) for _, values in fields[1]))
        entry.ClearField("contents")
    spelled = message.SerializeToString()
    if (known := target.grpc_forms.get(key := (spelled, *counts))) is None:
        known = _read_form(message, target, counts)
        target.grpc_forms.remember(key, known, len(spelled))
    inputs = {
        name: _from_typed(name, datatype, shape, *contents[place])
        for place, name, datatype, shape in known.inputs
    }
    return InferRequest(known.form, inputs, id), 0 < len(inputs) == len(entries)


def _read_form(message: Any, target: Target, counts: list[int] | None) -> _Known:
    """`counts` are those of each input's typed values."""
    if max(len(message.inputs), len(message.outputs)) > MAX_TENSORS:
        raise too_many_tensors()
    declared, inputs = Declarations(), []
    for place, entry in enumerate(message.inputs):
        name, count = entry.name, counts[place] if counts else None
        is_loose = target.dialect.loose_shapes and REGION not in entry.parameters
        given = entry.datatype, entry.shape[:], count if is_loose else None
        datatype, shape = declared.add(name, *given)
        _keep_parameters(declared.parameters, entry, "binary_data_size")
        if REGION not in declared.parameters.get(name, ()):
            inputs.append((place, name, datatype, shape))
        elif count or entry.contents.ListFields():
            raise data_beside_region(name)
    parameters = read_parameters(message.parameters)
    parameters.pop("binary_data_output", None)
    of_outputs: dict[str, Parameters] = {}
    for entry in message.outputs:
        _keep_parameters(of_outputs, entry, "binary_data")
    outputs = tuple({entry.name: None for entry in message.outputs})
    form = Form(declared.inputs, parameters, outputs, declared.parameters, of_outputs)
    return _Known(target.shared(form), inputs)


def _keep_parameters(kept: dict[str, Parameters], entry: Any, rest_only: str) -> None:
    parameters = read_parameters(entry.parameters)
    parameters.pop(rest_only, None)
    if parameters:
        kept.setdefault(entry.name, {}).update(parameters)


def read_parameters(given: Any) -> Parameters:
    """Those with no value count as absent."""
    parameters = {}
    if given:
        if len(given) > MAX_TENSORS:
            raise InvalidRequest(f"there are more than {MAX_TENSORS} parameters; send fewer")
        for key, parameter in given.items():
            if choice := parameter.WhichOneof("parameter_choice"):
                parameters[key] = getattr(parameter, choice)
    return parameters


def _from_typed(
    name: str, datatype: Datatype, shape: tuple[int, ...], contents: Any, fields: Any
) -> Array:
    field, count = datatype.grpc_field, math.prod(shape)
    if field is None and count:
        raise bad_input(name, f"{datatype} has no typed form; send it in raw_input_contents")
    for used, _ in fields:
        if used.name != field:
            place = field or "raw_input_contents"
            raise bad_input(name, f"{datatype} values belong in {place}, not in {used.name}")
    values: Any = getattr(contents, field) if field else ()
    if len(values) != count:
        raise wrong_count(name, shape, len(values))
    if field is None or not count:
        return np.empty(shape, datatype.dtype)
    if datatype is Datatype.BYTES:
        return object_array(values[:], shape)
    if datatype in _PACKED_KEY:
        contents.DiscardUnknownFields()
        packed = contents.SerializeToString()
        return np.ndarray(
            shape, datatype.dtype, packed, len(packed) - count * datatype.dtype.itemsize
        )
    array: Array = np.array(values[:], _WIRE_DTYPE[field]).reshape(shape)
    try:
        return array if array.dtype == datatype.dtype else narrow_integers(array, datatype)
    except OverflowError:
        limits = np.iinfo(datatype.dtype)
        value = int(array.max() if array.max() > limits.max else array.min())
        fault = f"{datatype} takes values from {limits.min} to {limits.max}, got {quoted(value)}"
        raise bad_input(name, fault) from None


def encode_response(response: InferResponse, typed: bool, message: Any) -> None:
    """Fill in a ModelInferResponse. It is all raw if any output has no typed form."""
    message.raw_output_contents.extend(map(bytes, _encode_all_but_raw(response, typed, message)))


def serialize_response(response: InferResponse, typed: bool) -> bytes:
    """The same, as bytes. Raw contents are copied once, where protobuf would take three copies."""
    if typed or response.parameters or response.output_parameters or not response.outputs:
        contents = _encode_all_but_raw(response, typed, message := ModelInferResponse())
        pieces = [message.SerializeToString()]
    else:  # Messages merge when joined, so the parts that repeat are built once.
        form = types_of(response.outputs)
        pieces = [
            _model_fields(response.model_name, response.model_version),
            ModelInferResponse(id=response.id).SerializeToString() if response.id else b"",
            _declarations.get(form) or _declare(form),
        ]
        contents = list(map(raw_view, response.outputs.values()))
    for raw in contents:
        pieces += _raw_output_head(len(raw)), raw
    return b"".join(pieces)


@lru_cache(1024)
def _model_fields(name: str, version: str) -> bytes:
    return bytes(ModelInferResponse(model_name=name, model_version=version).SerializeToString())


def _declare(form: TensorTypes) -> bytes:
    entries = [{"name": n, "datatype": BY_DTYPE[dtype], "shape": shape} for n, dtype, shape in form]
    encoded = bytes(ModelInferResponse(outputs=entries).SerializeToString())
    _declarations.remember(form, encoded, len(encoded))
    return encoded


@lru_cache(256)
def _raw_output_head(size: int) -> bytes:
    return _RAW_OUTPUT_KEY + _varint(size)


def _encode_all_but_raw(
    response: InferResponse, typed: bool, message: Any
) -> list[bytes | memoryview]:
    raw: list[bytes | memoryview] = []
    message.model_name = response.model_name
    message.model_version = response.model_version
    message.id = response.id
    if response.parameters:
        write_parameters(response.parameters, message.parameters)
    outputs = response.outputs or {}
    typed = typed and all(BY_DTYPE[array.dtype].grpc_field for array in outputs.values())
    for name, array in outputs.items():
        datatype = BY_DTYPE[array.dtype]
        entry = message.outputs.add(name=name, datatype=datatype, shape=array.shape)
        if response.output_parameters and name in response.output_parameters:
            parameters = dict(response.output_parameters[name])
            if (declared := parameters.pop(DECLARED_SHAPE, None)) and typed:
                entry.shape[:] = declared
            write_parameters(parameters, entry.parameters)
            if REGION in entry.parameters:
                raw += () if typed else (b"",)
                continue
        if not typed:
            raw.append(raw_view(array))
        elif datatype in _PACKED_KEY:
            head = _PACKED_KEY[datatype] + _varint(array.nbytes)
            entry.contents.MergeFromString(head + array.tobytes())
        else:
            values = as_bytes(array) if array.dtype.hasobject else array.ravel().tolist()
            getattr(entry.contents, str(datatype.grpc_field)).extend(values)
    return raw


def write_parameters(parameters: Parameters, target: Any) -> None:
    for key, value in parameters.items():
        if type(value) is int:
            choice = "int64_param" if value < 1 << 63 else "uint64_param"
        elif type(value) in (list, dict):
            choice, value = "string_param", orjson.dumps(value).decode()
        else:
            choice = {bool: "bool_param", float: "double_param", str: "string_param"}[type(value)]
        setattr(target[key], choice, value)


def _varint(value: int) -> bytes:
    encoded = []
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])
