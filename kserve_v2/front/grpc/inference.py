"""ModelInfer, and what ModelStreamInfer shares with it."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from google.protobuf.message import DecodeError

from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.unread import body_of, pass_as
from kserve_v2.front.codecs.v2_grpc import (
    ModelInferRequest,
    decode_request,
    read_parameters,
    serialize_response,
    split_raw,
)
from kserve_v2.front.grpc.engine import Rpc
from kserve_v2.protocol.errors import InvalidRequest, ServingError
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse
from kserve_v2.protocol.target import Target

_WORTH_SPLITTING = 1 << 16
_PATH = "/inference.GRPCInferenceService/ModelInfer"


def parse(kind: Any, payload: bytes) -> Any:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise InvalidRequest(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


class GrpcCaller:
    can_stream = False
    transport: Literal["http", "grpc", "model"] = "grpc"

    def __init__(self, payload: bytes, rpc: Rpc) -> None:
        self._size = len(payload)
        payload, self._raw = split_raw(payload) if self._size > _WORTH_SPLITTING else (payload, [])
        self.message = parse(ModelInferRequest, payload)
        rpc.request_id = self.message.id
        self.typed = False
        self._rpc = rpc

    def decode(self, target: Target) -> InferRequest:
        request, typed = decode_request(self.message, target, self._raw)
        self.message, self._raw = None, []  # The first may hold a second copy of the tensors.
        request.headers, request.deadline = self._rpc.headers, self._rpc.deadline
        request.wire_size = self._size
        self.typed = typed and not target.dialect.always_raw
        return request

    def peek(self) -> tuple[int, object]:
        return self._size, read_parameters(self.message.parameters).get("timeout")


class _UnaryCaller(GrpcCaller):
    finish: Callable[[bytes | ServingError], None]
    payload: bytes  # until it is decoded, or for good if it goes to the model unread

    def decode(self, target: Target) -> InferRequest:
        if not target.dialect.unread_infer:
            self.payload = b""
            return super().decode(target)
        request, _ = pass_as(_PATH, self.payload, {}, target)
        request.headers, request.deadline = self._rpc.headers, self._rpc.deadline
        request.wire_size, self.message = self._size, None
        return request

    def on_response(self, response: InferResponse) -> None:
        reply = body_of(response) if self.payload else serialize_response(response, self.typed)
        if response.headers:
            self._rpc.set_reply_headers(response.headers)
        self.finish(reply)

    def on_error(self, error: ServingError) -> None:
        self.finish(error)


def start_infer(
    service: Service, payload: bytes, rpc: Rpc, finish: Callable[[bytes | ServingError], None]
) -> Handle:
    caller = _UnaryCaller(payload, rpc)
    caller.finish, caller.payload = finish, payload
    return service.infer(caller.message.model_name, caller.message.model_version, caller)


async def model_infer(service: Service, payload: bytes, rpc: Rpc) -> bytes:
    reply: asyncio.Future[bytes | ServingError] = asyncio.get_running_loop().create_future()
    job = start_infer(
        service, payload, rpc, lambda end: None if reply.done() else reply.set_result(end)
    )
    del payload
    try:
        outcome = await reply
    finally:
        job.cancel()
    if isinstance(outcome, ServingError):
        raise outcome.copy()
    return outcome
