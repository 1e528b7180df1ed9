"""Turns a runtime's response into the server's replies."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kserve_v2 import Datatype, Request, ServingError
from kserve_v2.plugins import check_rows, narrow_floats, narrow_integers
from kserve_v2_adapters.common.tensors import bad_output
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceResponse,
    Parameters,
    ResponseOutput,
    TensorData,
)
from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import Array, elements_of
from kserve_v2_adapters.servers.mlserver.payloads import DECLARED_SHAPE


@dataclass
class Answer:
    tensors: dict[str, Array]
    tensor_parameters: dict[str, dict[str, Any]]
    parameters: dict[str, Any]
    headers: dict[str, str]

    @classmethod
    def of(cls, response: Any) -> "Answer":
        if not isinstance(response, InferenceResponse):
            kind = type(response).__name__
            raise ServingError(f"the runtime must give an InferenceResponse, not {kind}")
        parameters = _plain(response.parameters)
        headers = parameters.pop("headers", {})
        answer = cls({}, {}, parameters, {name: str(value) for name, value in headers.items()})
        for output in response.outputs:
            answer._add(output)
        return answer

    def check_rows(self, rows: int) -> None:
        """Raises unless each output can be cut among the callers."""
        for name, parameters in self.tensor_parameters.items():
            if DECLARED_SHAPE in parameters:
                raise bad_output(name, "its shape does not match its data, so it has no rows")
        check_rows(self.tensors, rows)

    def send(
        self,
        request: Request,
        headers: dict[str, str],
        rows: slice | None = None,
        final: bool = True,
    ) -> None:
        headers = self.headers | headers
        request.response_parameters = self.parameters
        if request.streaming and request.bytes_were_text:
            # HTTP's headers have left by the second event, so each event has its own.
            request.response_parameters = self.parameters | {"headers": headers}
        request.response_output_parameters = self.tensor_parameters
        request.response_headers = {name.lower(): value for name, value in headers.items()}
        tensors = self.tensors
        if rows is not None:
            tensors = {name: array[rows] for name, array in tensors.items()}
        request.send(tensors, final=final)

    def _add(self, output: ResponseOutput) -> None:
        name, shape = output.name, list(output.shape)
        array, parameters = _flat(output), _plain(output.parameters)
        if math.prod(shape) == array.size and min(shape, default=0) >= 0:
            array = array.reshape(shape)
        else:
            parameters[DECLARED_SHAPE] = shape
        earlier = self.tensors.setdefault(name, array)
        if earlier is not array and not np.array_equal(earlier, array, array.dtype.kind == "f"):
            raise bad_output(name, "the runtime gave this name to two outputs; rename one")
        if parameters:
            self.tensor_parameters[name] = parameters


def _plain(parameters: Parameters | dict[str, Any] | None) -> dict[str, Any]:
    """A runtime may have assigned a dict to the field."""
    if isinstance(parameters, Parameters):
        return parameters.model_dump()
    return {key: value for key, value in (parameters or {}).items() if value is not None}


def _flat(output: ResponseOutput) -> Array:
    """Runtimes often name the wrong datatype. The values matter more, so they keep their own."""
    declared, data = Datatype[output.datatype], output.data
    if isinstance(data, TensorData) and data.array is not None:
        return _as_declared(data.array, declared)
    elements = elements_of(data)
    if declared is not Datatype.BYTES:
        with suppress(ValueError):  # ragged
            array = np.asarray(elements)
            rounded = array.dtype.kind == "f" and declared.kind == "integer"
            if array.dtype.kind in "biuf" and not rounded:
                return _as_declared(array.ravel(), declared)
    return _from_elements(output.name, list(_leaves(elements)), declared)


def _from_elements(name: str, elements: list[Any], declared: Datatype) -> Array:
    if not elements:
        return np.empty(0, declared.dtype)
    present = [each for each in elements if each is not None and each == each]
    if all(isinstance(each, str | bytes | bytearray) for each in present) and (
        present or declared is Datatype.BYTES
    ):
        return np.fromiter(elements, object, len(elements))
    if declared.kind == "integer" and all(type(each) is int for each in elements):
        with suppress(OverflowError):
            return np.array(elements, declared.dtype)
    if all(each is None or isinstance(each, int | float | np.number) for each in elements):
        numbers = np.array([math.nan if each is None else each for each in elements])
        return _as_declared(numbers, declared)
    kinds = " and ".join(sorted({type(each).__name__ for each in elements}))
    raise bad_output(name, f"it holds {kinds}; give only numbers or only text (json.dumps each)")


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, np.ndarray):
        data = data.tolist()
    if isinstance(data, list | tuple):
        for part in data:
            yield from _leaves(part)
    else:
        yield data


def _as_declared(values: Array, declared: Datatype) -> Array:
    if values.dtype == declared.dtype or declared is Datatype.BYTES:
        return values
    with suppress(OverflowError):
        if declared.kind == "float":
            return narrow_floats(values, declared)
        if declared.kind == "integer" and np.all(values == np.floor(values)):
            return narrow_integers(values, declared)
        if declared.kind == "bool" and np.isin(values, (0, 1)).all():
            return values.astype(bool)
    return values
