"""An inference by way of ASGI, for routes whose bodies are not plain `infer` ones."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, Literal

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.http.exchange import error_reply, extra_lines
from kserve_v2.front.http.routing import reply_from
from kserve_v2.protocol.errors import InvalidRequest, ServingError, quoted
from kserve_v2.protocol.messages import InferRequest, InferResponse

_EVENTS = b"content-type: text/event-stream; charset=utf-8\r\ncache-control: no-cache\r\n"


class Conversation(Response, ABC):
    """A reply that runs its own inference as it is sent, and cancels it if the caller leaves."""

    can_stream = True
    transport: Literal["http", "grpc"] = "http"
    content_type = b"application/json"
    _id = ""

    def __init__(
        self, service: Service, request: Request, name: str, version: str, as_events: bool = False
    ) -> None:
        super().__init__()
        self._service = service
        self._scope = request.scope
        self._model = name, version
        self._as_events = as_events
        self._events: asyncio.Queue[tuple[InferResponse, bytes] | ServingError] = asyncio.Queue()

    @abstractmethod
    def read(self, model: ServedModel) -> InferRequest: ...

    @abstractmethod
    def write(self, response: InferResponse) -> bytes: ...

    def decode(self, model: ServedModel) -> InferRequest:
        request, self._dialect = self.read(model), model.dialect
        request.headers, request.query = self._scope["headers"], self._scope["query_string"]
        self._id = self._scope["request_id"] = request.id
        request.streaming = self._as_events and model.signature.streams_on_request
        return request

    def on_response(self, response: InferResponse) -> None:
        self._events.put_nowait(
            (response, b"" if response.outputs is None else self.write(response))
        )

    def on_error(self, error: ServingError) -> None:
        self._events.put_nowait(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._handle = self._service.infer(*self._model, self)
        try:
            work = self._send_events(send) if self._as_events else self._send_one(send)
            await _unless_disconnected(work, receive)
        finally:
            self._handle.cancel()

    async def _send_one(self, send: Send) -> None:
        only, final = None, False
        while not final:
            event = await self._events.get()
            if isinstance(event, ServingError):
                raise event.copy()
            final = event[0].final
            if event[0].outputs is not None:
                if only:
                    raise self._not_one("several replies")
                only = event
        if only is None:
            raise self._not_one("no reply")
        lines = b"content-type: %b\r\n%b" % (self.content_type, extra_lines(only[0]))
        await reply_from(self.status_code, lines, [only[1]])(self._scope, _no_more, send)

    async def _send_events(self, send: Send) -> None:
        begun = final = False
        while not final:
            event = await self._events.get()
            if isinstance(event, ServingError):
                status, lines, final = event.status, b"", True
                status = 400 if status == 500 and self._dialect.failed_stream_is_400 else status
                (data,) = error_reply(event, self._scope["headers"], self._id)[2]
            else:
                status, lines, final, data = 200, extra_lines(event[0]), event[0].final, event[1]
            if not begun:
                begun, headers = True, reply_from(status, _EVENTS + lines, []).raw_headers[1:]
                await send({"type": "http.response.start", "status": status, "headers": headers})
            body = b"data: %b\n\n" % data if data else b""
            await send({"type": "http.response.body", "body": body, "more_body": not final})
            if not final:
                self._handle.acknowledge()

    def _not_one(self, count: str) -> InvalidRequest:
        return InvalidRequest(
            f"model {quoted(self._model[0])} gave {count}, but this call takes exactly one; "
            "use generate_stream"
        )


async def _no_more() -> dict[str, Any]:
    return {"type": "http.disconnect"}


async def _unless_disconnected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        outcomes: list[asyncio.Future[Any]] = [working, leaving]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        leaving.cancel()
