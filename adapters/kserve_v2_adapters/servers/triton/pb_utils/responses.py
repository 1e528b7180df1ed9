"""Responses, and the sender that takes them to the caller."""

import json
import logging
from collections.abc import Collection, Mapping
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from kserve_v2 import Request, ServingError
from kserve_v2_adapters.servers.triton.pb_utils.arguments import (
    check_optional,
)
from kserve_v2_adapters.servers.triton.pb_utils.errors import (
    TritonError,
    TritonModelException,
    to_serving_error,
)
from kserve_v2_adapters.servers.triton.pb_utils.tensors import Tensor, arrays_of, tensor_list

if TYPE_CHECKING:
    from kserve_v2_adapters.servers.triton.configured_model import ConfiguredModel

log = logging.getLogger("kserve_v2.adapters")

COMPLETE_FINAL = 1


class InferenceResponse:
    __module__ = "c_python_backend_utils"  # as messages name it
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Collection[Tensor] = (),
        error: TritonError | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._tensors = tensor_list(output_tensors, "output_tensors")
        check_optional("error", error, TritonError)
        self._error = error
        self._parameters = checked_parameters(parameters) if parameters else {}

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters) if self._parameters else ""


def checked_parameters(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TritonModelException(f"parameters must be a dict, not {type(given).__name__}")
    for key, value in (given or {}).items():
        if not isinstance(key, str) or not isinstance(value, str | int | float):
            raise TritonModelException(f"parameter {key!r} must be a bool, a number or a string")
    return dict(given or {})


class InferenceResponseSender:
    __slots__ = ("_answered", "_closed", "_model", "_request")

    def __init__(self, request: Request | None, model: "ConfiguredModel") -> None:
        self._request = request  # None once it has ended, or if it fills an empty slot
        self._model = model
        self._closed = self._answered = False

    def is_cancelled(self) -> bool:
        return bool(self._request and self._request.cancelled)

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        final, streams = flags == COMPLETE_FINAL, self._model.streaming
        if self._closed:
            raise TritonModelException(
                "Unable to send response. Response sender has been closed. It had its final flag"
            )
        if flags not in (0, COMPLETE_FINAL) or (response is None and not final):
            raise TritonModelException("send needs a response, the flag COMPLETE_FINAL, or both")
        if not isinstance(response, InferenceResponse | None):
            raise TritonModelException(
                f"send takes an InferenceResponse: {type(response).__name__}"
            )
        if not streams and self._answered == (response is not None):
            fault = (
                "more than one response" if response else "complete final before sending a response"
            )
            raise TritonModelException(
                f"Unable to send response. Non-decoupled model cannot send {fault}."
            )
        self._closed, self._answered = final, True
        if (request := self._request) is None:
            return
        if response is not None and response._error is not None:
            self.fail(to_serving_error(response._error))
            return
        final = final or not streams
        try:
            if response is None:
                request.finish()
            else:
                request.response_parameters = response._parameters
                outputs = self._model.outputs_for(request, arrays_of(response._tensors))
                request.send(outputs, final=final)
        except ServingError as error:
            self.fail(error)
        if final:
            self._request = None

    def fail(self, error: BaseException) -> None:
        request, self._request = self._request, None
        if request:
            request.fail(error)
        elif self._answered:
            log.error("the model failed after its last response: %s", error, exc_info=error)

    def __del__(self) -> None:
        # The collector may run in the middle of another reply, so another thread does the work.
        if self._request and not self._request.cancelled:
            _dropped.put((self._request, self._model.streaming))


_dropped: SimpleQueue[tuple[Request, bool]] = SimpleQueue()


def end_dropped_requests() -> None:
    """A request that the model has let go of can never be answered."""
    while True:
        request, streams = _dropped.get()
        if streams:
            request.finish()
        else:
            request.fail(
                ServingError("execute neither returned nor sent a response for this request")
            )
        del request
