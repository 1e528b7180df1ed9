"""The responses of a decoupled call to another model."""

from typing import Any, Self

from kserve_v2 import ServingError
from kserve_v2_adapters.servers.triton.pb_utils.errors import (
    TritonError,
    TritonModelException,
    from_serving_error,
)
from kserve_v2_adapters.servers.triton.pb_utils.responses import InferenceResponse
from kserve_v2_adapters.servers.triton.pb_utils.tensors import tensors_of

_MOST_KEPT_BYTES = 32 << 20
_RESPONSE_BYTES = 1024  # what a response costs to hold, apart from its tensors


class ResponseIterator:
    """Where the final flag comes alone, the last response is an empty one.

    As in Triton, a loop over an iterator that has run out begins again.
    """

    def __init__(self, replies: Any) -> None:
        self._replies = replies
        self._has_ended = self._is_cancelled = False
        self._received: list[InferenceResponse] = []
        self._received_bytes = self._position = 0

    async def wait_for_first(self) -> None:
        try:
            self._receive(await anext(self._replies, None))
        except ServingError as error:
            self._receive(error)

    def __iter__(self) -> Self:
        if self._has_ended and self._position == len(self._received):
            if self._received_bytes > _MOST_KEPT_BYTES:
                raise TritonModelException(
                    "these responses were too large to keep for a second loop; put them in a list"
                )
            self._position = 0
        return self

    def __next__(self) -> InferenceResponse:
        if self._position == len(self._received):
            if self._has_ended:
                raise StopIteration
            try:
                self._receive(next(self._replies, None))
            except ServingError as error:
                self._receive(error)
        self._position += 1
        return self._received[self._position - 1]

    def cancel(self) -> None:
        self._is_cancelled = True
        self._replies.cancel()

    def _receive(self, reply: Any) -> None:
        self._has_ended = True
        if isinstance(reply, ServingError):
            response = InferenceResponse(error=from_serving_error(reply))
        elif reply:
            response, self._has_ended = response_of(reply), reply.final
            self._received_bytes += _RESPONSE_BYTES + sum(map(_bytes_of, reply.outputs.values()))
        elif self._is_cancelled:
            error = TritonError("the request was cancelled", TritonError.CANCELLED)
            response = InferenceResponse(error=error)
        else:
            response = InferenceResponse()
        if self._received_bytes > _MOST_KEPT_BYTES:
            self._received, self._position = [], 0
        self._received.append(response)


def response_of(reply: Any) -> InferenceResponse:
    return InferenceResponse(tensors_of(reply.outputs), parameters=reply.parameters)


def _bytes_of(array: Any) -> int:
    return int(array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0))
