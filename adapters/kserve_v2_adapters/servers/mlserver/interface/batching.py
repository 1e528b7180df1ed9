"""For a runtime that collects requests itself, as a drift detector does."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.mlserver.interface.errors import InferenceError
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    RequestInput,
    TensorData,
)
from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import Array, elements_of


class BatchedRequests:
    """Requests joined on their first axis. Of their parameters, the last request's count."""

    def __init__(self, inference_requests: Mapping[str, InferenceRequest]) -> None:
        self.inference_requests = inference_requests
        requests = list(inference_requests.values())
        parts: dict[str, list[RequestInput]] = {}
        for tensor in chain.from_iterable(request.inputs for request in requests):
            parts.setdefault(tensor.name, []).append(tensor)
        outputs = {each.name: each for request in requests for each in request.outputs or ()}
        parameters: dict[str, object] = {}
        for request in requests:
            parameters |= request.parameters.model_dump() if request.parameters else {}
        self.merged_request = InferenceRequest.model_validate(
            {
                "inputs": [_joined(each, len(requests)) for each in parts.values()],
                "outputs": list(outputs.values()) or None,
                "parameters": parameters or None,
            }
        )

    def split_response(self, batched_response: InferenceResponse) -> dict[str, InferenceResponse]:
        sizes = [request.inputs[0].shape[0] for request in self.inference_requests.values()]
        responses = {
            key: batched_response.model_copy(update={"id": request.id, "outputs": []})
            for key, request in self.inference_requests.items()
        }
        for output in batched_response.outputs:
            if output.shape[:1] != [sum(sizes)]:
                raise InferenceError(f"output {quoted(output.name)} needs {sum(sizes)} rows")
            rows = _flat(output.data).reshape(sum(sizes), -1)
            for response, part in zip(
                responses.values(), np.split(rows, np.cumsum(sizes)[:-1]), strict=True
            ):
                shape, data = [len(part), *output.shape[1:]], TensorData(part.ravel().tolist())
                response.outputs.append(output.model_copy(update={"shape": shape, "data": data}))
        return responses


def _joined(parts: list[RequestInput], count: int) -> RequestInput:
    first = parts[0]
    if len(parts) != count or len({(each.datatype, *each.shape[1:]) for each in parts}) > 1:
        raise InferenceError(
            f"input {quoted(first.name)} cannot be joined; "
            "send it in every request, with one datatype and one shape of row"
        )
    return RequestInput(
        name=first.name,
        datatype=first.datatype,
        shape=[sum(each.shape[0] for each in parts), *first.shape[1:]],
        # A copy, without what was decoded from the first request alone.
        parameters=first.parameters and type(first.parameters)(**first.parameters.model_dump()),
        data=TensorData(np.concatenate([_flat(each.data) for each in parts]).tolist()),
    )


def _flat(data: object) -> Array:
    return np.array(elements_of(data), object).ravel()
