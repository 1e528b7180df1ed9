"""ModelStreamInfer: many requests on one stream, each with any number of replies.

Triton wraps each reply, and MLServer sends it bare. Neither's clients can read the other's.
"""

import asyncio
from functools import partial

from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.v2_grpc import ModelInferResponse, encode_response, read_parameters
from kserve_v2.front.grpc.engine import Rpc
from kserve_v2.front.grpc.inference import GrpcCaller
from kserve_v2.front.grpc.stream_bounds import OpenRequests, WaitingReplies
from kserve_v2.observability.failures import report_failure
from kserve_v2.protocol.errors import InvalidRequest, ServingError, as_serving_error
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.protobuf import INFERENCE, message_classes
from kserve_v2.protocol.schedule import WANTS_END_MARK
from kserve_v2.protocol.target import Target

_, StreamResponse = message_classes(INFERENCE, "ModelStreamInfer")


class _StreamCaller(GrpcCaller):
    can_stream = True
    events: WaitingReplies
    refusal: ServingError | None = None

    def __init__(self, payload: bytes, rpc: Rpc) -> None:
        super().__init__(payload, rpc)
        self.id = self.message.id
        self.wants_end_mark = read_parameters(self.message.parameters).get(WANTS_END_MARK) is True
        self.model_streams = self.takes_the_rest = False

    def decode(self, target: Target) -> InferRequest:
        request = super().decode(target)
        request.streaming = target.signature.streams_on_request
        self.model_streams = target.signature.streaming or request.streaming
        if self.takes_the_rest:
            request.read_more = partial(self._read_more, target)
        return request

    async def _read_more(self, target: Target) -> InferRequest | None:
        payload = await self._rpc.read()
        return None if payload is None else GrpcCaller(payload, self._rpc).decode(target)

    def on_response(self, response: InferResponse) -> None:
        self.events.put_nowait(response)

    def on_error(self, error: ServingError) -> None:
        self.events.put_nowait(error)


class _Stream:
    def __init__(self, service: Service, rpc: Rpc) -> None:
        self._service = service
        self._rpc = rpc
        self._errors_end_it = (b"triton_grpc_error", b"true") in rpc.headers
        self._form = service.options.grpc_stream_form
        self._open = OpenRequests()
        self._writing = asyncio.Lock()
        # The last request to each plain model. Clients expect those answers in order.
        self._latest: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                while (data := await self._rpc.read()) is not None:
                    try:
                        caller = _StreamCaller(data, self._rpc)
                    except InvalidRequest as error:  # It has no id, as an empty message has none.
                        async with self._writing:
                            await self._write(_StreamCaller(b"", self._rpc), error)
                        continue
                    if self._form != "triton":
                        await self._choose_form(caller)
                    self._open.add(len(data))
                    group.create_task(self._answer(caller, len(data)))
                    if caller.takes_the_rest:
                        break
                    await self._open.wait_for_room()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _choose_form(self, caller: _StreamCaller) -> None:
        """The stream's first model chooses. A bare stream is one call of a model that streams."""
        name, version = caller.message.model_name, caller.message.model_version
        try:
            model = await self._service.with_model(name, version, lambda model: model)
        except ServingError as error:
            caller.refusal = error
            return
        if self._form == "auto":
            self._form = "mlserver" if model.dialect.bare_stream_replies else "triton"
        caller.takes_the_rest = self._form == "mlserver" and model.signature.streams_on_request

    async def _answer(self, caller: _StreamCaller, size: int) -> None:
        name, job, task = caller.message.model_name, None, asyncio.current_task()
        assert task is not None
        caller.events = WaitingReplies(self._rpc, self._service.unsent)
        try:
            try:
                if caller.refusal:
                    raise caller.refusal
                job = self._service.infer(name, caller.message.model_version, caller)
            except Exception as error:
                caller.on_error(as_serving_error(error))
            earlier = None
            if not caller.model_streams:  # Or it is not known yet, as the model is loading.
                earlier, self._latest[name] = self._latest.get(name), task
            while True:
                event = await caller.events.get()
                if earlier and not caller.model_streams:
                    await asyncio.wait([earlier])
                async with self._writing:
                    caller.events.hand_over()
                    if await self._write(caller, event):
                        break
                assert job is not None
                job.acknowledge()
        finally:
            if job:
                job.cancel()
            if self._latest.get(name) is task:
                del self._latest[name]
            caller.events.close()
            self._open.remove(size)

    async def _write(self, caller: _StreamCaller, event: InferResponse | ServingError) -> bool:
        """Returns whether that was the request's last event."""
        is_bare = self._form == "mlserver"
        message = ModelInferResponse() if is_bare else StreamResponse()
        if isinstance(event, ServingError):
            if self._errors_end_it or is_bare:
                raise event.copy()
            _, text = report_failure(event, self._rpc.headers, caller.id)
            message.error_message = text or "the model refused the request"
            message.infer_response.id, final = caller.id, True
        elif event.outputs is None and not caller.wants_end_mark:
            return True
        else:
            encode_response(event, caller.typed, message if is_bare else message.infer_response)
            if event.headers:
                self._rpc.set_reply_headers(event.headers)
            final = event.final
        if not is_bare:
            message.infer_response.parameters["triton_final_response"].bool_param = final
        await self._rpc.write(message.SerializeToString())
        return final


async def model_stream_infer(service: Service, rpc: Rpc) -> None:
    await _Stream(service, rpc).run()
