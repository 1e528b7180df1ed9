"""The front process's side of what a model asks of it through `self.server`."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kserve_v2.ipc.frames import ANSWER, CANCEL, CREDIT, pack, unpack
from kserve_v2.observability.model_metrics import ModelMetrics
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import NotFound, ServingError, as_serving_error
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Listener, Parameters

Send = Callable[[Any, Sequence[Array]], None]


class ServiceCalls(Protocol):
    """The rest of the server, as a model or an ensemble sees it."""

    model_metrics: ModelMetrics

    def call(
        self, name: str, version: str, request: InferRequest, listener: Listener, can_stream: bool
    ) -> Handle: ...
    async def is_model_ready(self, name: str, version: str) -> bool: ...
    async def load(self, name: str, parameters: Parameters) -> None: ...
    async def unload(self, name: str, parameters: Parameters) -> None: ...


class _HandleCall:
    handle: Handle | None = None

    def __init__(self, number: int, send: Send, running: dict[int, "_HandleCall"]) -> None:
        self._number = number
        self._send = send
        self._running = running

    def on_response(self, response: InferResponse) -> None:
        blobs: list[Array] = []
        reply = None
        if response.outputs is not None:
            reply = pack(response.outputs, blobs), response.parameters, response.model_version
        self.answer(reply, response.final, blobs=blobs)

    def on_error(self, error: ServingError) -> None:
        self.answer(None, error=(str(error), *error.codes))

    def answer(
        self, value: Any, final: bool = True, error: Any = None, blobs: Sequence[Array] = ()
    ) -> None:
        if final:
            self._running.pop(self._number, None)
        self._send((ANSWER, self._number, (value, final, error)), blobs)


class HandleCalls:
    """Those of one worker. A message is `(kind, number, payload)`."""

    def __init__(
        self,
        service: ServiceCalls,
        model_name: str,
        send: Send,
        request_of: Callable[[int], InferRequest | None],
    ) -> None:
        self._service = service
        self._request_of = request_of
        self._model_name = model_name
        self._send = send
        self._running: dict[int, _HandleCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def receive(self, kind: str, number: int, payload: Any, blobs: list[Any]) -> None:
        if kind in (CANCEL, CREDIT):
            call = self._running.pop(number, None) if kind == CANCEL else self._running.get(number)
            if call and call.handle:
                call.handle.cancel() if kind == CANCEL else call.handle.acknowledge()
        elif kind == "update metric":
            self._service.model_metrics.update(*payload)
        else:
            call = self._running[number] = _HandleCall(number, self._send, self._running)
            try:
                self._start(call, kind, payload, blobs)
            except Exception as error:
                call.on_error(as_serving_error(error))

    def close(self) -> None:
        """The worker has gone. A load that it asked for carries on."""
        while self._running:
            _, call = self._running.popitem()
            if call.handle:
                call.handle.cancel()

    def _start(self, call: _HandleCall, kind: str, payload: Any, blobs: list[Any]) -> None:
        service = self._service
        if kind == "infer":
            packed, parameters, can_stream, name, version, id, outputs = payload
            request = InferRequest(id, parameters, unpack(packed, blobs), outputs, {}, {}, [])
            request.streaming = can_stream
            call.handle = service.call(name, version, request, call, can_stream)
        elif kind == "make metric":
            service.model_metrics.make(self._model_name, *payload)
            call.answer(True)
        elif kind == "read metric":
            call.answer(service.model_metrics.read(payload))
        else:
            task = asyncio.create_task(self._run(call, kind, payload))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run(self, call: _HandleCall, kind: str, payload: Any) -> None:
        try:
            if kind == "next request":
                await self._read_more(call, self._request_of(payload))
            elif kind == "is ready":
                call.answer(await self._is_ready(*payload))
            else:
                await (self._service.load if kind == "load" else self._service.unload)(*payload)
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
        keys = ("id", "parameters", "outputs", "input_parameters", "output_parameters")
        fields = {key: getattr(request, key) for key in keys}
        call.answer(fields | {"inputs": pack(request.inputs, blobs)}, blobs=blobs)
