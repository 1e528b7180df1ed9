"""Turns the server's requests into a runtime's payload."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from kserve_v2 import Datatype, InvalidRequest, Request
from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest, TensorData
from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import Array, list_with_nulls

DECLARED_SHAPE = "declared_shape"


def mergeable(
    requests: Sequence[Request], may_merge: Callable[[Request], bool] | None = None
) -> list[list[Request]]:
    """Groups whose members would each give the runtime the same payload, but for the rows."""
    if len(requests) < 2:
        return [list(requests)] if requests else []
    groups: dict[object, list[Request]] = {}
    for request in requests:
        has_rows = not any(DECLARED_SHAPE in each for each in request.input_parameters.values())
        has_rows = has_rows and (may_merge is None or may_merge(request))
        # Runtimes read inputs by position, and choose what to compute from the outputs.
        form = (tuple(request.inputs), request.outputs, request.bytes_were_text)
        groups.setdefault(form if has_rows else request, []).append(request)
    return list(groups.values())


def common_headers(requests: Sequence[Request]) -> dict[str, str]:
    headers = requests[0].headers
    for request in requests[1:]:
        others = request.headers
        headers = {name: value for name, value in headers.items() if others.get(name) == value}
    return headers


def to_payload(requests: Sequence[Request], id: str, headers: dict[str, str]) -> InferenceRequest:
    first = requests[0]
    fields = {
        "id": id,
        "parameters": {**first.parameters, "headers": headers},
        "inputs": [_to_input(name, requests) for name in first.inputs],
    }
    if first.outputs:
        fields["outputs"] = [
            {"name": name, "parameters": first.output_parameters.get(name) or None}
            for name in first.outputs
        ]
    try:
        return InferenceRequest.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InvalidRequest(f"the request's {quoted(place)}: {fault['msg']}") from None


def _to_input(name: str, requests: Sequence[Request]) -> dict[str, Any]:
    first = requests[0]
    array = first.inputs[name]
    if len(requests) > 1:
        array = np.concatenate([request.inputs[name] for request in requests])
    parameters: dict[str, Any] = dict(first.input_parameters.get(name, ()))
    return {
        "name": name,
        "shape": parameters.pop(DECLARED_SHAPE, array.shape),
        "datatype": Datatype.of(array.dtype).value,
        "parameters": parameters or None,
        "data": _to_data(name, array, first.bytes_were_text),
    }


def _to_data(name: str, array: Array, from_json: bool) -> TensorData:
    if not array.dtype.hasobject:
        if from_json:
            return TensorData.of(array, _as_written)
        return TensorData.of(array, np.ndarray.tolist)
    elements = array.ravel().tolist()
    try:
        return TensorData(
            [each.decode() if type(each) is bytes else each for each in elements]
            if from_json
            else elements
        )
    except UnicodeDecodeError:
        raise InvalidRequest(f"input {quoted(name)} is not UTF-8; send it as base64") from None


def _as_written(array: Array) -> list[Any]:
    """The numbers as JSON had them: 0.1, and not FP32's 0.10000000149."""
    if array.dtype.kind == "f" and array.itemsize < 8:
        array = array.astype(str).astype(np.float64)
    return list_with_nulls(array)
