"""The requests that a model gets, and those that it makes of other models."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from kserve_v2 import ServingError
from kserve_v2_adapters.common.tensors import Tensors
from kserve_v2_adapters.servers.triton.pb_utils import worker
from kserve_v2_adapters.servers.triton.pb_utils.errors import (
    TritonModelException,
    from_serving_error,
)
from kserve_v2_adapters.servers.triton.pb_utils.responses import (
    COMPLETE_FINAL,
    InferenceResponse,
    InferenceResponseSender,
)
from kserve_v2_adapters.servers.triton.pb_utils.tensors import (
    Tensor,
    arrays_of,
    tensor_list,
    tensors_of,
)

if TYPE_CHECKING:
    from kserve_v2_adapters.servers.triton.configured_model import ConfiguredModel, Task

SEQUENCE_START, SEQUENCE_END = 1, 2
RELEASE_ALL, RELEASE_RESCHEDULE = 1, 2


class InferenceTrace:
    """Triton's own tracing is never on."""

    def get_context(self, mode: str = "opentelemetry") -> None:
        return None


class PreferredMemory:
    """Every tensor is on the CPU."""

    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        self.type, self.device_id = preferred_memory_type, preferred_device_id


class InferenceRequest:
    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | str | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError("InferenceRequest needs inputs, requested_output_names and model_name")
        self.sequence_id = correlation_id
        self._id = request_id
        self._inputs = tensor_list(inputs, "inputs")
        self._outputs = tuple(requested_output_names)
        self._model = model_name, "" if int(model_version) == -1 else str(model_version)
        self._flags = int(flags)
        self._timeout = int(timeout)
        self._parameters = (
            json.loads(parameters or "{}") if isinstance(parameters, str) else parameters or {}
        )

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def request_id(self) -> str:
        return self._id

    def parameters(self) -> str:
        return json.dumps(self._parameters, ensure_ascii=False, separators=(",", ":"))

    def correlation_id(self) -> int | str:
        return self.sequence_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = int(flags)

    def timeout(self) -> int:
        return self._timeout

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def is_cancelled(self) -> bool:
        return False

    def exec(self, decoupled: bool = False) -> Any:
        if decoupled:
            return ResponseIterator(self._call(worker.server.stream))
        try:
            return _response_of(self._call(worker.server.infer))
        except ServingError as error:
            return InferenceResponse(error=from_serving_error(error))

    async def async_exec(self, decoupled: bool = False) -> Any:
        if decoupled:
            return self.exec(decoupled=True)
        try:
            return _response_of(await self._call(worker.server.infer_async))
        except ServingError as error:
            return InferenceResponse(error=from_serving_error(error))

    def _call(self, method: Any) -> Any:
        if not worker.is_serving:
            raise TritonModelException("other models cannot be called from initialize or finalize")
        reserved = {
            "timeout": self._timeout,
            "sequence_id": self.sequence_id,
            "sequence_start": bool(self._flags & SEQUENCE_START),
            "sequence_end": bool(self._flags & SEQUENCE_END),
        }
        parameters = self._parameters | {key: value for key, value in reserved.items() if value}
        (name, version), inputs = self._model, arrays_of(self._inputs)
        return method(
            name, inputs, version=version, outputs=self._outputs, parameters=parameters, id=self._id
        )


class IncomingRequest(InferenceRequest):
    is_rescheduled = False

    def __init__(self, task: "Task", model: "ConfiguredModel") -> None:
        self._sender = InferenceResponseSender(task.request, model)
        self._inputs = tensors_of(task.inputs)
        self._model = model.config["name"], ""
        if (request := task.request) is None:
            self._id, self._outputs, self._parameters = "", (), {}
            self._timeout = self._flags = self.sequence_id = 0
            return
        _, self._timeout, self.sequence_id, start, end = request.schedule
        self._flags = start * SEQUENCE_START | end * SEQUENCE_END
        self._id, self._outputs, self._parameters = request.id, request.outputs, request.parameters

    def is_cancelled(self) -> bool:
        return self._sender.is_cancelled()

    def get_response_sender(self) -> InferenceResponseSender:
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        self.is_rescheduled = flags == RELEASE_RESCHEDULE

    def replace_inputs(self, arrays: Tensors) -> None:
        others = [each for each in self._inputs if each.name() not in arrays]
        self._inputs = others + tensors_of(arrays)

    def answer(self, response: InferenceResponse) -> None:
        try:
            self._sender.send(response, COMPLETE_FINAL)
        except TritonModelException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self._sender.fail(error)


class ResponseIterator:
    """Where the final flag comes alone, the last response is an empty one."""

    def __init__(self, replies: Any) -> None:
        self._replies = replies
        self._has_ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> InferenceResponse:
        if self._has_ended:
            raise StopIteration
        self._has_ended = True
        try:
            reply = next(self._replies, None)
        except ServingError as error:
            return InferenceResponse(error=from_serving_error(error))
        self._has_ended = reply is None or reply.final
        return _response_of(reply) if reply else InferenceResponse()

    def cancel(self) -> None:
        self._replies.cancel()


def _response_of(reply: Any) -> InferenceResponse:
    return InferenceResponse(tensors_of(reply.outputs), parameters=reply.parameters)
