"""One HTTP request on any route, from the first byte of its body to its reply."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from kserve_v2.engine.repository.catalog import NotLoaded
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.repository.waiting import WaitingCall
from kserve_v2.engine.uploads import Upload
from kserve_v2.front.codecs.codec import QUERY, Addressed, Body, Encode, Read
from kserve_v2.front.codecs.v2_requests import peek_timeout
from kserve_v2.front.http.decode_pool import decode_in_pool
from kserve_v2.front.http.inference_routes import PREDICTIONS, UNREAD, InferenceRoute
from kserve_v2.front.http.model_routes import ModelRoutes
from kserve_v2.front.http.replies import (
    EVENTS,
    broken_off,
    compressed,
    error_reply,
    event_of,
    pieces_of,
)
from kserve_v2.front.http.site import Site
from kserve_v2.front.http.writer import PiecewiseReply, Writer
from kserve_v2.protocol.errors import (
    InvalidRequest,
    ServingError,
    TooLarge,
    as_serving_error,
    quoted,
)
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, RawHeaders
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import bytes_held

T = TypeVar("T")
_TIMING = b"%bserver-timing: queue;dur=%.3f, compute;dur=%.3f\r\n"


class HttpCall:
    """It writes exactly one reply, when it has its turn, unless it is cancelled first."""

    transport: Literal["http", "grpc", "model"] = "http"
    _encode: Encode
    _route: InferenceRoute

    # Few calls use these, so they cost nothing to set up.
    can_chunk = True
    _lines = b""  # headers for any reply
    _chosen = ""  # the version, if it had to be known before the call
    _began = 0.0  # if its route is counted
    _task: "asyncio.Task[None] | None" = None
    _early_reply: tuple[int, bytes, Body] | None = None
    _only_response: InferResponse | None = None
    _piecewise: PiecewiseReply | None = None
    _waiting: Handle | None = None  # for its model to load

    def __init__(
        self, site: Site, writer: Writer, method: bytes, url: bytes, headers: RawHeaders
    ) -> None:
        self._site = site
        self._writer = writer
        self.method = method
        self._headers = headers
        self.header = dict(headers)
        path, _, self._query = url.partition(b"?")
        if self._query:
            self.header[QUERY] = self._query
        self._place = site.places.get((method, path)) or site.find_place(method, path)
        self.keep_alive = True
        self.has_turn = False  # whether all earlier requests of its connection have been answered
        self.is_whole = False  # whether all of its body has arrived
        self.is_over = False  # whether its outcome is settled
        self._id = ""
        self._body = b""  # Most bodies come in one piece,
        self._upload: Upload | None = None  # and are too small to be counted.
        self._decoded: tuple[InferRequest, Encode] | Exception | None = None
        self._handle: Handle | None = None

    def admit(self) -> None:
        """Turn the caller away, if need be, before any of the body is read."""
        site, service = self._site, self._site.service
        try:
            if site.has_conditions or service.refusing:
                if site.route_metrics:
                    self._began = site.route_metrics.http_began(self.method.decode())
                if reply := site.preflight(self.method, self._headers):
                    return self._reply(*reply)
                self._lines = site.cors_lines(self._headers)
                site.admit(self.method, self._place.path, self._headers)
            if int(self.header.get(b"content-length", 0)) > service.max_request_bytes:
                raise TooLarge(service.max_request_bytes)
        except ServingError as error:
            self.on_error(error)

    def feed(self, chunk: bytes) -> None:
        if self._body or self._upload or len(chunk) > self._site.free_bytes:
            if self.is_over:
                return
            try:
                if self._upload is None:
                    service = self._site.service
                    self._upload = Upload(service.uploads, service.max_request_bytes)
                    chunk, self._body = self._body + chunk, b""
                self._upload.add(chunk)
            except Exception as error:  # A MemoryError too.
                self.on_error(as_serving_error(error))
        else:
            self._body = chunk

    def take_turn(self) -> None:
        self.has_turn = True
        if self._early_reply:
            self._write(*self._early_reply)
        elif self.is_whole:
            self.start()
        elif b"expect" in self.header and self.header[b"expect"].lower() == b"100-continue":
            self._writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def start(self) -> None:
        """It is whole, and has its turn."""
        if self.is_over:
            return None
        if self._upload:
            self._body = self._body or self._upload.take()
        route = self._place.route
        if route is None:
            return self._run(self._ask_app())
        try:
            if route.read:
                return self._find_model(route.read)
            if route is PREDICTIONS and self._model().description.reads_predictions:
                route = UNREAD
            self._route = route
            self.can_stream = route.can_stream
            if len(self._body) > route.inline_bytes or b"content-encoding" in self.header:
                return self._run(self._decode_in_pool(self._model().target))
            if route.as_events:  # Its errors take the form of its model's dialect.
                self._model()
        except NotLoaded:
            return self._start_once_loaded()
        except Exception as error:
            return self.on_error(as_serving_error(error))
        return self._infer()

    def cancel(self) -> None:
        """The caller has left."""
        if self._handle:
            self._handle.cancel()
        if self._waiting:
            self._waiting.cancel()
        if self._task and self._place.route:  # A load call carries on.
            self._task.cancel()
        if self._piecewise:
            self._piecewise.cancel()
        self._end()
        self._count(499)

    def decode(self, target: Target) -> InferRequest:
        if self._decoded is None:
            request, self._encode = self._route.decode(self._body, self.header, target)
            request.wire_size = len(self._body)
            self._body = b""
        elif isinstance(self._decoded, Exception):
            error, self._decoded = self._decoded, None
            raise error
        else:
            (request, self._encode), self._decoded = self._decoded, None
        request.headers = self._headers
        request.query = self._query
        self._id = request.id
        if self.can_stream:
            request.streaming, self._dialect = self._route.as_events, target.dialect
            if self._route is UNREAD:
                request.http = self.method.decode(), self._place.path
        elif request.streaming:  # Its codec has passed it on unread.
            self._route, self.can_stream = UNREAD, True
        return request

    def peek(self) -> tuple[int, object]:
        if isinstance(self._decoded, tuple):  # Its model was evicted while it was decoded.
            return self._decoded[0].wire_size, None
        return len(self._body), peek_timeout(self._body, self.header)

    def on_response(self, response: InferResponse) -> None:
        if self.can_stream:
            if self._route.as_events:
                return self._send_event(response)
            if self._route is UNREAD and (self._piecewise or not response.final):
                return self._send_piece(response)
            if self._route.read:
                return self._gather(response)
            if (only := self._only(response)) is None:
                return None
            response = only
        return self._send_whole(response)

    def _send_whole(self, response: InferResponse) -> None:
        status, lines, body = self._encode(response)
        lines = _with_timing(lines, response)
        accepted = self.header.get(b"accept-encoding")
        if accepted and self._site.service.options.compress_replies:
            has_body = self.method != b"HEAD" and status not in (204, 304)
            lines, body = compressed(lines, body, accepted) if has_body else (lines, body)
        held = 0 if type(body) is bytes else bytes_held(response.outputs or {})
        return self._reply(status, lines, body, held)

    def on_error(self, error: ServingError) -> None:
        if self.is_over:
            return
        as_openai = bool(self._place.route and self._place.route.read)
        status, lines, body = error_reply(error, self._headers, self._id, as_openai)
        if self._handle and self._route.as_events and (self._piecewise or not as_openai):
            status = 400 if status == 500 and self._dialect.failed_stream_is_400 else status
            self._end()
            self._events(status, EVENTS).add(event_of(body), 0, None)
        elif self._piecewise:
            self._end()
            self._piecewise.add(broken_off(error), 0, None)
        else:
            self._reply(status, lines, body)

    def _model(self) -> ServedModel:
        """The same version each time, as the body may be decoded for it."""
        place = self._place
        model = self._site.service.choose(place.name, place.version, self._chosen)
        self._chosen = model.version
        return model

    def _start_once_loaded(self) -> None:
        try:
            call = WaitingCall(self.start, self.on_error, *self.peek())
            self._waiting = self._site.service.wait_for(self._place.name, call)
        except ServingError as error:
            self.on_error(error)

    def _find_model(self, read: Read) -> None:
        """A model that has this path as a route of its own keeps it. Else the body names one."""
        if model := ModelRoutes(self._site.service).owner(self.method.decode(), self._place.path):
            self._place = replace(self._place, route=UNREAD, name=model.name, version=model.version)
            self.start()
        elif len(self._body) > InferenceRoute.inline_bytes or b"content-encoding" in self.header:
            self._run(self._read_in_pool(read))
        else:
            self._infer_addressed(read(self._body, self.header))

    async def _read_in_pool(self, read: Read) -> None:
        try:  # The body is kept, as the queue weighs a request by its inflated size.
            addressed, self._body = await self._in_pool(
                lambda body: (read(body, self.header), body)
            )
        except Exception as error:
            self.on_error(as_serving_error(error))
        else:
            self._task = None
            self._infer_addressed(addressed)

    def _infer_addressed(self, addressed: Addressed) -> None:
        route = self._place.route
        assert route is not None
        self._place, self.can_stream = replace(self._place, name=addressed.model), True
        self._route = replace(
            route,
            decode=lambda body, headers, target: addressed.decode(target),
            as_events=addressed.as_events,
        )
        self._infer()

    def _infer(self) -> None:
        try:
            place = self._place
            self._handle = self._site.service.infer(place.name, place.version, self, self._chosen)
        except Exception as error:
            self.on_error(as_serving_error(error))
        if self._upload:  # The queue counts it from here on.
            self._upload.release()

    async def _decode_in_pool(self, target: Target) -> None:
        """Whatever goes wrong here is raised again inside the service, which counts it."""
        decode = partial(_decode_with_size, self._route, self.header, target)
        try:
            self._decoded = await self._in_pool(decode)
        except Exception as error:
            self._decoded = as_serving_error(error).copy()  # Its traceback holds the body.
        self._task = None
        self._infer()

    def _in_pool(self, decode: Callable[[bytes], T]) -> Awaitable[T]:
        body, self._body = self._body, b""
        coding = self.header.get(b"content-encoding", b"")
        return decode_in_pool(decode, body, coding, self._site.service.max_request_bytes)

    async def _ask_app(self) -> None:
        scope: dict[str, Any] = {
            "type": "http",
            "method": self.method.decode(),
            "path": unquote(self._place.raw_path),
            "root_path": self._site.root_path,
            "raw_path": self._place.raw_path,
            "query_string": self._query,
            "headers": self._headers,
        }
        reply = await self._site.ask_app(scope, self._body)
        template = getattr(scope.get("route"), "path", None)
        self._place, self._task = replace(self._place, template=template), None
        if (model := scope.get("model")) and not self.is_over:  # The path is one of its own.
            self._place = replace(
                self._place,
                route=scope.get("inference_route", UNREAD),
                name=model.name,
                version=model.version,
            )
            self.start()
        else:
            self._reply(*reply)

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(work)
        self._site.tasks.add(self._task)
        self._task.add_done_callback(self._site.tasks.discard)

    def _only(self, response: InferResponse) -> InferResponse | None:
        """A stream's one reply, once it is known to be the only one."""
        if response.outputs is not None:
            if self._only_response:
                raise self._not_one("several replies")
            self._only_response = response
        if response.final and not self._only_response:
            raise self._not_one("no reply")
        return self._only_response if response.final else None

    def _not_one(self, count: str) -> InvalidRequest:
        return InvalidRequest(
            f"model {quoted(self._place.name)} gave {count}, but this call takes exactly one; "
            "use generate_stream"
        )

    def _gather(self, response: InferResponse) -> None:
        assert self._handle is not None
        if response.final:
            return self._send_whole(response)
        self._encode(response)
        return self._handle.acknowledge()

    def _send_event(self, response: InferResponse) -> None:
        assert self._handle is not None
        outputs, then = response.outputs, None if response.final else self._handle.acknowledge
        event: Iterable[bytes | memoryview] = ()
        if self._route.read:
            event = pieces_of(self._encode(response)[2])
        elif outputs is not None:
            event = event_of(self._encode(response)[2])
        if response.final:
            self._end()
        reply = self._events(200, _with_timing(EVENTS, response))
        reply.add(event, bytes_held(outputs or {}), then)

    def _send_piece(self, response: InferResponse) -> None:
        """On a model's own route, a stream's replies are the pieces of one body."""
        assert self._handle is not None
        outputs, then = response.outputs, None if response.final else self._handle.acknowledge
        status, lines, body = (200, b"", b"") if outputs is None else self._encode(response)
        if response.final:
            self._end()
        reply = self._events(status, _with_timing(lines, response))
        reply.add(pieces_of(body), bytes_held(outputs or {}), then)

    def _events(self, status: int, lines: bytes) -> PiecewiseReply:
        if self._piecewise is None:
            self._count(status)
            self._piecewise = PiecewiseReply(self._writer, self, status, lines + self._lines)
        return self._piecewise

    def _reply(self, status: int, lines: bytes, body: Body, held: int = 0) -> None:
        if not self.is_over:
            self._end()
            if self.has_turn:
                self._write(status, lines, body, held)
            else:
                self._early_reply = status, lines, body

    def _write(self, status: int, lines: bytes, body: Body, held: int = 0) -> None:
        if self._site.has_conditions:
            self._count(status)
            lines += self._lines
        if not self.is_whole and b"expect" in self.header:
            self.keep_alive = False  # Its body may never come.
        if type(body) is bytes or type(body) is list:
            self._writer.reply(self, status, lines, body)
        else:
            self._piecewise = PiecewiseReply(self._writer, self, status, lines)
            self._piecewise.add(pieces_of(body), held, None)

    def _end(self) -> None:
        self.is_over = True
        self._handle = None  # That breaks a cycle, so that a large request is freed at once.
        if self._upload:
            self._upload.release()
            self._body = b""

    def _count(self, status: int) -> None:
        if self._began and (metrics := self._site.route_metrics):
            began, self._began = self._began, 0.0
            metrics.http_ended(began, self.method.decode(), self._place.template, status)


def _decode_with_size(
    route: InferenceRoute, header: dict[bytes, bytes], target: Target, body: bytes
) -> tuple[InferRequest, Encode]:
    request, encode = route.decode(body, header, target)
    request.wire_size = len(body)
    return request, encode


def _with_timing(lines: bytes, response: InferResponse) -> bytes:
    """And with the headers that the model set."""
    lines = _TIMING % (lines, response.queue_seconds * 1000, response.compute_seconds * 1000)
    for name, value in response.headers.items() if response.headers else ():
        lines += f"{name}: {value}\r\n".encode()
    return lines
