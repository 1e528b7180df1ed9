"""The front process's side of what a model asks of it through `self.server`."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol

from kserve_v2.model_metrics import ModelMetrics
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import NotFound, ServingError, as_serving_error
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Listener, Parameters
from kserve_v2.workers.frames import ANSWER, CANCEL, CREDIT, pack, unpack

Send = Callable[[Any, Sequence[Array]], None]


class Desk(Protocol):
    """The rest of the server, as a model or an ensemble sees it."""

    model_metrics: ModelMetrics

    def call(
        self, name: str, version: str, request: InferRequest, listener: Listener, can_stream: bool
    ) -> Handle: ...
    async def is_model_ready(self, name: str, version: str) -> bool: ...
    async def load(self, name: str, parameters: Parameters) -> None: ...
    async def unload(self, name: str, parameters: Parameters) -> None: ...


class _Errand:
    handle: Handle | None = None

    def __init__(self, number: int, send: Send, running: dict[int, "_Errand"]) -> None:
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


class Errands:
    """Those of one worker. A message is `(kind, number, payload)`."""

    def __init__(self, desk: Desk, model_name: str, send: Send) -> None:
        self._desk = desk
        self._model_name = model_name
        self._send = send
        self._running: dict[int, _Errand] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def receive(self, kind: str, number: int, payload: Any, blobs: list[Any]) -> None:
        if kind in (CANCEL, CREDIT):
            errand = (
                self._running.pop(number, None) if kind == CANCEL else self._running.get(number)
            )
            if errand and errand.handle:
                errand.handle.cancel() if kind == CANCEL else errand.handle.acknowledge()
        elif kind == "update metric":
            self._desk.model_metrics.update(*payload)
        else:
            errand = self._running[number] = _Errand(number, self._send, self._running)
            try:
                self._start(errand, kind, payload, blobs)
            except Exception as error:
                errand.on_error(as_serving_error(error))

    def close(self) -> None:
        """The worker has gone. A load that it asked for carries on."""
        while self._running:
            _, errand = self._running.popitem()
            if errand.handle:
                errand.handle.cancel()

    def _start(self, errand: _Errand, kind: str, payload: Any, blobs: list[Any]) -> None:
        desk = self._desk
        if kind == "infer":
            packed, parameters, can_stream, name, version, id, outputs = payload
            request = InferRequest(id, parameters, unpack(packed, blobs), outputs, {}, {}, [])
            errand.handle = desk.call(name, version, request, errand, can_stream)
        elif kind == "make metric":
            desk.model_metrics.make(self._model_name, *payload)
            errand.answer(True)
        elif kind == "read metric":
            errand.answer(desk.model_metrics.read(payload))
        else:
            action = {"is ready": self._is_ready, "load": desk.load, "unload": desk.unload}[kind]
            task = asyncio.create_task(_answer_when_done(errand, action(*payload)))  # type: ignore[operator]
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _is_ready(self, name: str, version: str) -> bool:
        try:
            return await self._desk.is_model_ready(name, version)
        except NotFound:
            return False


async def _answer_when_done(errand: _Errand, work: Coroutine[Any, Any, bool | None]) -> None:
    try:
        errand.answer(await work is not False)
    except Exception as error:
        errand.on_error(as_serving_error(error))
