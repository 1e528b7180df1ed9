"""One real call to a loaded model, with its example or with made-up values."""

import asyncio
import math
from typing import Literal

import numpy as np

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.console.sample_inputs import sample_inputs
from kserve_v2.protocol.datatypes import BY_NAME, object_array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors
from kserve_v2.protocol.target import Target

_PATIENCE_SECONDS = 120


class _Caller:
    can_stream = True
    transport: Literal["http", "grpc", "model"] = "model"

    def __init__(self, model: ServedModel) -> None:
        self._model = model
        self.outcome: asyncio.Future[ServingError | None] = asyncio.Future()

    def decode(self, target: Target) -> InferRequest:
        description = self._model.description
        whole_sequence = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}
        parameters = whole_sequence if description.settings.sequences else None
        return target.request(dict(description.example) or _made_up(self._model), parameters)

    def peek(self) -> tuple[int, object]:
        return 0, None

    def on_response(self, response: InferResponse) -> None:
        self.on_error(None)

    def on_error(self, error: ServingError | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(error)


async def trial_call(service: Service, model: ServedModel) -> ServingError | None:
    """None once the model has given its first reply."""
    caller = _Caller(model)
    try:
        handle = service.infer(model.name, model.version, caller)
    except ServingError as error:
        return error
    try:
        return await asyncio.wait_for(caller.outcome, _PATIENCE_SECONDS)
    except TimeoutError:
        return ServingError(f"it gave no answer in {_PATIENCE_SECONDS} seconds")
    finally:
        handle.cancel()


def _made_up(model: ServedModel) -> Tensors:
    inputs = {}
    for entry in sample_inputs(model):
        shape, [value] = entry["shape"], entry["data"]
        inputs[entry["name"]] = (
            object_array([value.encode()] * math.prod(shape), shape)
            if type(value) is str
            else np.full(shape, value, BY_NAME[entry["datatype"]].dtype)
        )
    return inputs
