"""The requests that a model gets, and those that it makes of other models."""

import json
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from kserve_v2 import ServingError
from kserve_v2_adapters.common.tensors import Tensors
from kserve_v2_adapters.servers.triton.pb_utils import worker
from kserve_v2_adapters.servers.triton.pb_utils.arguments import (
    check_optional,
    several,
    text,
    whole,
)
from kserve_v2_adapters.servers.triton.pb_utils.errors import (
    TritonModelException,
    from_serving_error,
)
from kserve_v2_adapters.servers.triton.pb_utils.iterator import ResponseIterator, response_of
from kserve_v2_adapters.servers.triton.pb_utils.responses import (
    COMPLETE_FINAL,
    InferenceResponse,
    InferenceResponseSender,
    checked_parameters,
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
        inputs: Collection[Tensor] | None = None,
        requested_output_names: Collection[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | str | None = None,
    ) -> None:
        if correlation_id is None:
            raise TypeError("correlation_id must be a whole number or a string, not None")
        if not isinstance(correlation_id, str) and not hasattr(correlation_id, "__index__"):
            raise TritonModelException("Correlation ID must be integer or string")
        is_text = isinstance(correlation_id, str)
        self.sequence_id = correlation_id if is_text else whole("correlation_id", correlation_id)
        check_optional("preferred_memory", preferred_memory, PreferredMemory)
        check_optional("trace", trace, InferenceTrace)
        self._id = text("request_id", request_id)
        self._inputs = tensor_list(inputs, "inputs")
        names = several("requested_output_names", requested_output_names)
        self._outputs = tuple(text("an output's name", name) for name in names)
        version = whole("model_version", model_version, -1)
        self._model = text("model_name", model_name), "" if version == -1 else str(version)
        self._flags = whole("flags", flags)
        self._timeout = whole("timeout", timeout)
        self._parameters = checked_parameters(
            json.loads(parameters or "{}") if isinstance(parameters, str) else parameters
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
        self._flags = whole("flags", flags)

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
            return response_of(self._call(worker.server.infer))
        except ServingError as error:
            return InferenceResponse(error=from_serving_error(error))

    async def async_exec(self, decoupled: bool = False) -> Any:
        if decoupled:
            responses = ResponseIterator(self._call(worker.server.stream))
            await responses.wait_for_first()  # Reading blocks the loop, so the wait is here.
            return responses
        try:
            return response_of(await self._call(worker.server.infer_async))
        except ServingError as error:
            return InferenceResponse(error=from_serving_error(error))

    def _call(self, method: Any) -> Any:
        if not worker.is_serving:
            raise TritonModelException(
                "BLS is only supported during the 'execute' function. "
                "Other models cannot be called from initialize or finalize"
            )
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
