"""An inference request's body, in JSON or with binary tensors, as an InferRequest."""

import math
from typing import Any

from kserve_v2.front.codecs.json_data import from_json, nesting_of
from kserve_v2.front.codecs.json_numbers import LONG_BYTES, parse_request
from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.protocol.datatypes import Datatype, object_array
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import REGION, InferRequest, Parameters, Tensors
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tensors import (
    MAX_TENSORS,
    bad_input,
    check_declaration,
    from_raw,
    leave_in_shared_memory,
    settle_shape,
    too_many_tensors,
)

HEADER = "Inference-Header-Content-Length"
# Whether each output goes back in binary, by name. The key None is for the rest.
BinaryOutputs = dict[str | None, bool]
_SCALARS = (str, bool, int, float)
_MOST_NESTING = 32
_OWN = Dialect()


def decode_request(
    body: bytes,
    header_length: bytes | None,
    signature: Signature,
    batched: bool,
    dialect: Dialect = _OWN,
) -> tuple[InferRequest, BinaryOutputs]:
    if header_length is None:
        try:
            document = parse_object(body) if len(body) < LONG_BYTES else parse_request(body)
        except InvalidRequest as error:
            if b"binary_data_size" not in body:
                raise
            raise InvalidRequest(f"{error}; binary tensors need the header {HEADER}") from None
        return decode_document(document, None, dialect)
    digits = header_length.strip()
    if not digits.isdigit() or len(digits) > 20 or int(digits) > len(body):
        raise InvalidRequest(
            f"{HEADER} is {quoted(digits.decode('latin-1'))}, but must be the length of the "
            f"JSON at the start of the body, which has {len(body)} bytes in all"
        )
    length = int(digits)
    if not length:
        inputs = _bare_tensor(body, signature, batched)
        return InferRequest("", {}, inputs, (), {}, {}, []), {None: True}
    view = memoryview(body)
    try:
        document = parse_object(view[:length])
    except InvalidRequest as error:
        raise InvalidRequest(f"{error} (in the {length} bytes that {HEADER} gives)") from None
    return decode_document(document, view[length:], dialect)


def decode_document(
    document: dict[str, Any], binary: memoryview | None, dialect: Dialect
) -> tuple[InferRequest, BinaryOutputs]:
    request = InferRequest("", {}, {}, (), {}, {}, [])
    binary_outputs: BinaryOutputs = {}
    request.bytes_were_text = not binary
    _read_inputs(request, document.get("inputs"), binary, dialect)
    if len(document) == 1:
        return request, binary_outputs
    if (id := document.get("id")) is not None:
        if type(id) is not str:
            raise InvalidRequest(f'"id" must be a string, got {quoted(id)}')
        request.id = id
    request.parameters = read_parameters(document, "the request", dialect.free_parameters)
    if "binary_data_output" in request.parameters:
        binary_outputs[None] = _pop_flag(request.parameters, "binary_data_output")
    if (outputs := document.get("outputs")) is not None:
        _read_outputs(request, outputs, binary_outputs, dialect.free_parameters)
    return request, binary_outputs


def _read_inputs(
    request: InferRequest, entries: Any, binary: memoryview | None, dialect: Dialect
) -> None:
    if type(entries) is not list:
        raise InvalidRequest('"inputs" must be a list of {"name", "datatype", "shape", "data"}')
    if len(entries) > MAX_TENSORS:
        raise too_many_tensors()
    inputs = request.inputs
    for entry in entries:
        name = _name_of(entry, "inputs")
        data, size, given = entry.get("data"), None, entry.get("shape")
        if dialect.loose_shapes and data is not None:
            count = math.prod(nesting_of(data))
            given = settle_shape(request, name, entry.get("datatype"), given, count)
        datatype, shape = check_declaration(name, entry.get("datatype"), given, request)
        if "parameters" in entry:
            parameters = read_parameters(entry, f"input {quoted(name)}", dialect.free_parameters)
            size = parameters.pop("binary_data_size", None)
            if parameters:
                request.input_parameters.setdefault(name, {}).update(parameters)
            if REGION in parameters:
                leave_in_shared_memory(
                    request, name, datatype, shape, data is not None or bool(size)
                )
                continue
        if size is None:
            if data is None:
                raise bad_input(name, 'it has no "data", and no "binary_data_size" parameter')
            inputs[name] = from_json(name, datatype, shape, data)
            continue
        if data is not None:
            raise bad_input(name, 'it has both "data" and "binary_data_size"; send one')
        if type(size) is not int or size < 0:
            raise bad_input(name, f"binary_data_size must be a count of bytes, got {quoted(size)}")
        if binary is None:
            if size:
                raise bad_input(name, f"binary_data_size needs the header {HEADER}")
            binary = memoryview(b"")
        if size > len(binary):
            raise bad_input(name, f"binary_data_size is {size}, but {len(binary)} bytes are left")
        inputs[name] = from_raw(name, datatype, shape, binary[:size])
        binary = binary[size:]
    if binary:
        raise InvalidRequest(
            f"{len(binary)} bytes are left over after the last input; "
            f"check each binary_data_size, and {HEADER}"
        )


def _read_outputs(
    request: InferRequest, entries: Any, binary_outputs: BinaryOutputs, nested: bool
) -> None:
    if type(entries) is not list:
        raise InvalidRequest('"outputs" must be a list of {"name"}')
    if len(entries) > MAX_TENSORS:
        raise too_many_tensors()
    names: dict[str, None] = {}
    for entry in entries:
        name = _name_of(entry, "outputs")
        names[name] = None
        parameters = read_parameters(entry, f"output {quoted(name)}", nested)
        if "binary_data" in parameters:
            binary_outputs[name] = _pop_flag(parameters, "binary_data")
        if parameters:
            request.output_parameters[name] = parameters
    request.outputs = tuple(names)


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
