"""An inference request's body, in JSON or with binary tensors, as an InferRequest."""

import marshal
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kserve_v2.front.codecs.codec import Encode
from kserve_v2.front.codecs.json_data import NOT_PLAIN, from_json, nesting_of, packer_for
from kserve_v2.front.codecs.json_numbers import LONG_BYTES, parse_request
from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.front.codecs.unread import pass_as
from kserve_v2.front.codecs.v2_responses import BinaryOutputs, encode_response
from kserve_v2.protocol.datatypes import Array, Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import REGION, Form, InferRequest, Parameters, Tensors
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import (
    MAX_TENSORS,
    Declarations,
    bad_input,
    data_beside_region,
    from_raw,
    too_many_tensors,
)

HEADER = "Inference-Header-Content-Length"
_SCALARS = (str, bool, int, float)
_MOST_NESTING = 32
_MOST_PEEKED_BYTES = 1 << 20


class _Input(NamedTuple):
    name: str
    datatype: Datatype
    shape: tuple[int, ...]
    pack: Callable[..., bytes] | None  # for values in JSON
    binary_size: int | None
    in_shared_memory: bool


class _Known(NamedTuple):
    """What a document says once its values and its id have been taken out."""

    form: Form
    inputs: list[_Input]
    encode: Encode


def decode_request(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    if target.dialect.unread_infer:
        return pass_as("/v2/models/{name}/infer", body, headers, target)
    if (header_length := headers.get(b"inference-header-content-length")) is None:
        try:
            document = parse_object(body) if len(body) < LONG_BYTES else parse_request(body)
        except InvalidRequest as error:
            if b"binary_data_size" not in body:
                raise
            raise InvalidRequest(f"{error}; binary tensors need the header {HEADER}") from None
        return decode_document(document, None, target)
    digits = header_length.strip()
    if not digits.isdigit() or len(digits) > 20 or int(digits) > len(body):
        raise InvalidRequest(
            f"{HEADER} is {quoted(digits.decode('latin-1'))}, but must be the length of the "
            f"JSON at the start of the body, which has {len(body)} bytes in all"
        )
    length = int(digits)
    if not length:
        request = target.request(_bare_tensor(body, target.signature, target.batched))
        return request, partial(encode_response, {None: True}, target.dialect.non_finite)
    view = memoryview(body)
    try:
        document = parse_object(view[:length])
    except InvalidRequest as error:
        raise InvalidRequest(f"{error} (in the {length} bytes that {HEADER} gives)") from None
    return decode_document(document, view[length:], target)


def peek_timeout(body: bytes, headers: Mapping[bytes, bytes]) -> object:
    """The parameter `timeout`, of a request whose JSON is plain and quick to read."""
    with suppress(ValueError, InvalidRequest, AttributeError):  # Decoding will say what is wrong.
        length = int(headers.get(b"inference-header-content-length", len(body)))
        if 0 < length < _MOST_PEEKED_BYTES and b'"timeout"' in (text := body[:length]):
            return parse_object(text).get("parameters", {}).get("timeout")
    return None


def decode_document(
    document: dict[str, Any], binary: memoryview | None, target: Target, only_json: bool = False
) -> tuple[InferRequest, Encode]:
    """It takes the document apart. `only_json` is for routes whose replies cannot be binary."""
    id, entries = document.pop("id", None), document.get("inputs")
    if type(entries) is not list:
        raise InvalidRequest('"inputs" must be a list of {"name", "datatype", "shape", "data"}')
    if len(entries) > MAX_TENSORS:
        raise too_many_tensors()
    values: list[Any] = []
    for entry in entries:
        values.append(entry.pop("data", None) if type(entry) is dict else None)
    counts = None
    if target.dialect.loose_shapes:
        counts = [None if data is None else math.prod(nesting_of(data)) for data in values]
    # marshal tells 1 from 1.0 and from true, as equality would not.
    key = marshal.dumps((document, counts, only_json), 2)
    if (known := target.json_forms.get(key)) is None:
        known = _read_form(document, counts, target, only_json)
        target.json_forms.remember(key, known, len(key))
    form, declared, encode = known
    request = InferRequest(form, inputs := {}, id or "", not binary)
    if id is not None and type(id) is not str:
        raise InvalidRequest(f'"id" must be a string, got {quoted(id)}')
    for index, data in enumerate(values):
        name, datatype, shape, pack, size, in_shared_memory = declared[index]
        if pack:
            try:
                inputs[name] = np.ndarray(shape, datatype.dtype, pack(*data))
                continue
            except NOT_PLAIN:
                pass
        if in_shared_memory:
            if data is not None or size:
                raise data_beside_region(name)
        elif size is not None:
            inputs[name] = _from_binary(declared[index], size, data, binary)
            binary = binary and binary[size:]
        elif data is None:
            raise bad_input(name, 'it has no "data", and no "binary_data_size" parameter')
        else:
            inputs[name] = from_json(name, datatype, shape, data, 0, target.takes_nulls)
    if binary:
        raise InvalidRequest(
            f"{len(binary)} bytes are left over after the last input; "
            f"check each binary_data_size, and {HEADER}"
        )
    return request, encode


def _from_binary(declared: _Input, size: int, data: Any, binary: memoryview | None) -> Array:
    name = declared.name
    if data is not None:
        raise bad_input(name, 'it has both "data" and "binary_data_size"; send one')
    if binary is None:
        if size:
            raise bad_input(name, f"binary_data_size needs the header {HEADER}")
        binary = memoryview(b"")
    if size > len(binary):
        raise bad_input(name, f"binary_data_size is {size}, but {len(binary)} bytes are left")
    return from_raw(name, declared.datatype, declared.shape, binary[:size])


def _read_form(
    document: dict[str, Any], counts: list[int | None] | None, target: Target, only_json: bool
) -> _Known:
    declared, inputs, nested = Declarations(), [], target.dialect.free_parameters
    for index, entry in enumerate(document["inputs"]):
        name, count = _name_of(entry, "inputs"), counts[index] if counts else None
        datatype, shape = declared.add(name, entry.get("datatype"), entry.get("shape"), count)
        parameters = read_parameters(entry, f"input {quoted(name)}", nested)
        size = parameters.pop("binary_data_size", None)
        if size is not None and (type(size) is not int or size < 0):
            raise bad_input(name, f"binary_data_size must be a count of bytes, got {quoted(size)}")
        if parameters:
            declared.parameters.setdefault(name, {}).update(parameters)
        is_shared = REGION in parameters
        pack = packer_for(datatype, shape) if size is None and not is_shared else None
        inputs.append(_Input(name, datatype, shape, pack, size, is_shared))
    parameters = read_parameters(document, "the request", nested)
    binary_outputs: BinaryOutputs = {}
    if "binary_data_output" in parameters:
        binary_outputs[None] = _pop_flag(parameters, "binary_data_output")
    outputs = _read_outputs(document.get("outputs"), binary_outputs, nested)
    of_outputs = {name: each for name, each in outputs.items() if each}
    form = Form(declared.inputs, parameters, tuple(outputs), declared.parameters, of_outputs)
    encode = partial(
        encode_response, {} if only_json else binary_outputs, target.dialect.non_finite
    )
    return _Known(target.shared(form), inputs, encode)


def _read_outputs(
    entries: Any, binary_outputs: BinaryOutputs, nested: bool
) -> dict[str, Parameters]:
    if not isinstance(entries, list | None):
        raise InvalidRequest('"outputs" must be a list of {"name"}')
    if len(entries or ()) > MAX_TENSORS:
        raise too_many_tensors()
    outputs: dict[str, Parameters] = {}
    for entry in entries or ():
        name = _name_of(entry, "outputs")
        parameters = read_parameters(entry, f"output {quoted(name)}", nested)
        if "binary_data" in parameters:
            binary_outputs[name] = _pop_flag(parameters, "binary_data")
        outputs[name] = parameters or outputs.get(name, {})
    return outputs


def _name_of(entry: Any, field: str) -> str:
    name = entry.get("name") if type(entry) is dict else None
    if type(name) is not str:
        raise InvalidRequest(f'each of "{field}" must be an object with a "name" string')
    return name


def read_parameters(holder: dict[str, Any], owner: str, nested: bool = False) -> Parameters:
    """Those set to null count as absent."""
    given = holder.get("parameters")
    if given is None:
        return {}
    if type(given) is not dict:
        raise InvalidRequest(f'"parameters" of {owner} must be an object, got {quoted(given)}')
    if len(given) > MAX_TENSORS:
        raise InvalidRequest(f"{owner} has more than {MAX_TENSORS} parameters; send fewer")
    parameters = {key: value for key, value in given.items() if value is not None}
    for key, value in parameters.items():
        if type(value) not in _SCALARS and not (nested and _is_shallow(value)):
            raise InvalidRequest(
                f"parameter {quoted(key)} of {owner} must be a string, a number or a boolean, "
                f"got {quoted(value)}"
            )
    return parameters


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(_MOST_NESTING):
        groups = [each.values() if type(each) is dict else each for each in level]
        level = [each for group in groups for each in group if type(each) in (list, dict)]
    return not level


def _pop_flag(parameters: Parameters, key: str) -> bool:
    value = parameters.pop(key)
    if type(value) is not bool:
        raise InvalidRequest(f"parameter {quoted(key)} must be true or false, got {quoted(value)}")
    return value


def _bare_tensor(body: bytes, signature: Signature, batched: bool) -> Tensors:
    """The whole body is the model's only input, and its shape follows from the size."""
    if len(signature.inputs) != 1:
        raise InvalidRequest(
            f"{HEADER}: 0 sends one bare tensor, but the model declares "
            f"{len(signature.inputs)} inputs; send a JSON header"
        )
    spec = signature.inputs[0]
    shape = [1, *spec.shape[1:]] if batched else list(spec.shape)
    fixed = math.prod(size for size in shape if size != -1)
    is_bytes = spec.datatype is Datatype.BYTES
    if (fixed != 1) if is_bytes else (shape.count(-1) > 1):
        raise bad_input(spec.name, f"a bare tensor cannot fill shape {shape}; send a JSON header")
    if is_bytes:
        return {spec.name: object_array([body], (1,) * len(shape))}
    free = len(body) // (fixed * spec.datatype.dtype.itemsize or 1)
    filled = tuple(free if size == -1 else size for size in shape)
    return {spec.name: from_raw(spec.name, spec.datatype, filled, body)}
