"""The front process's side of what a model asks of it through `self.server`."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from kserve_v2.api.questions import (
    CheckSettings,
    CompleteConfig,
    Infer,
    IsReady,
    Load,
    MakeMetric,
    NextRequest,
    Question,
    ReadMetric,
    Unload,
    UpdateMetric,
)
from kserve_v2.api.source import ModelSource
from kserve_v2.engine.supervision.environments import Environments
from kserve_v2.engine.supervision.templates import Templates
from kserve_v2.engine.validation import check_settings
from kserve_v2.ipc.frames import pack, unpack
from kserve_v2.ipc.messages import (
    Answer,
    Cancel,
    Credit,
    FollowUp,
    InferReply,
    Message,
)
from kserve_v2.observability.model_metrics import ModelMetrics
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import LoadError, NotFound, ServingError, as_serving_error
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Parameters
from kserve_v2.protocol.target import Caller, Target
from kserve_v2.protocol.tensors import bytes_held

Send = Callable[[Message, Sequence[Array]], None]


class ServiceCalls(Protocol):
    """The rest of the server, as a model or an ensemble sees it."""

    model_metrics: ModelMetrics
    environments: Environments
    templates: Templates

    def infer(self, name: str, version: str, caller: Caller) -> Handle: ...
    async def is_model_ready(self, name: str, version: str) -> bool: ...
    async def load(self, name: str, parameters: Parameters) -> None: ...
    async def unload(self, name: str, parameters: Parameters) -> None: ...


class _HandleCall:
    handle: Handle | None = None
    can_stream = False
    transport: Literal["http", "grpc", "model"] = "model"
    question: Infer | None = None  # with its inputs unpacked

    def __init__(self, number: int, send: Send, running: dict[int, "_HandleCall"]) -> None:
        self.number = number
        self._send = send
        self._running = running

    def decode(self, target: Target) -> InferRequest:
        question, self.question = self.question, None
        assert question is not None
        request = target.request(question.inputs, question.parameters, question.outputs)
        request.id, request.streaming = question.id, question.can_stream
        return request

    def peek(self) -> tuple[int, object]:
        assert self.question is not None
        return bytes_held(self.question.inputs), self.question.parameters.get("timeout")

    def on_response(self, response: InferResponse) -> None:
        blobs: list[Array] = []
        outputs = None if response.outputs is None else pack(response.outputs, blobs)
        parameters, version = response.parameters, response.model_version
        reply = InferReply(self.number, outputs, parameters, version, response.final)
        self.send(reply, blobs, response.final)

    def on_error(self, error: ServingError) -> None:
        self.send(Answer(self.number, error=(str(error), *error.codes)))

    def answer(self, value: bool | float | dict[str, Any] | None) -> None:
        self.send(Answer(self.number, value))

    def send(self, message: Message, blobs: Sequence[Array] = (), final: bool = True) -> None:
        if final:
            self._running.pop(self.number, None)
        self._send(message, blobs)


class HandleCalls:
    """Those of one worker."""

    def __init__(
        self,
        service: ServiceCalls,
        source: ModelSource,
        send: Send,
        request_of: Callable[[int], InferRequest | None],
    ) -> None:
        self._service = service
        self._request_of = request_of
        self._source = source
        self._send = send
        self._running: dict[int, _HandleCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def receive(self, message: Any, blobs: list[Any]) -> None:
        match message:
            case Cancel(number):
                if (call := self._running.pop(number, None)) and call.handle:
                    call.handle.cancel()
            case Credit(number):
                if (call := self._running.get(number)) and call.handle:
                    call.handle.acknowledge()
            case UpdateMetric():
                self._service.model_metrics.update(*message)
            case _:
                call = _HandleCall(message.number, self._send, self._running)
                self._running[call.number] = call
                try:
                    self._start(call, message, blobs)
                except LoadError as error:
                    call.on_error(ServingError(str(error)))
                except Exception as error:
                    call.on_error(as_serving_error(error))

    def close(self) -> None:
        """The worker has gone. A load that it asked for carries on."""
        while self._running:
            _, call = self._running.popitem()
            if call.handle:
                call.handle.cancel()

    def _start(self, call: _HandleCall, question: Question, blobs: list[Any]) -> None:
        service = self._service
        match question:
            case Infer():
                call.question = question._replace(inputs=unpack(question.inputs, blobs))
                call.can_stream = question.can_stream
                call.handle = service.infer(question.model, question.version, call)
            case MakeMetric(series, kind, description, bounds):
                name, short = self._source.name, self._source.dialect.short_bounds
                service.model_metrics.make(name, series, kind, description, bounds, short)
                call.answer(True)
            case CheckSettings(values):
                check_settings(values)
                call.answer(True)
            case CompleteConfig(config):
                call.answer(_completed(config))
            case ReadMetric(series):
                call.answer(service.model_metrics.read(series))
            case _:
                task = asyncio.create_task(self._run(call, question))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _run(self, call: _HandleCall, question: Question) -> None:
        try:
            match question:
                case NextRequest(ticket):
                    await self._read_more(call, self._request_of(ticket))
                case IsReady(model, version):
                    call.answer(await self._is_ready(model, version))
                case Load(model, parameters):
                    await self._service.load(model, parameters)
                    call.answer(True)
                case Unload(model, parameters):
                    await self._service.unload(model, parameters)
                    call.answer(True)
        except Exception as error:
            call.on_error(as_serving_error(error))

    async def _is_ready(self, name: str, version: str) -> bool:
        try:
            return await self._service.is_model_ready(name, version)
        except NotFound:
            return False

    async def _read_more(self, call: _HandleCall, first: InferRequest | None) -> None:
        if first is None or first.read_more is None or (request := await first.read_more()) is None:
            call.answer(None)
            return
        blobs: list[Array] = []
        follow_up = FollowUp(
            call.number,
            request.id,
            request.form.parameters,
            pack(request.inputs, blobs),
            request.form.outputs,
            request.form.input_parameters,
            request.form.output_parameters,
        )
        call.send(follow_up, blobs)


def _completed(config: dict[str, Any]) -> dict[str, Any]:
    from kserve_v2.protocol.model_config import config_from_json, config_to_json  # slow to import

    try:
        return config_to_json(config_from_json(config))
    except ValueError as error:
        raise LoadError(str(error)) from None
