"""One HTTP request on any route, from the first byte of its body to its reply."""

import asyncio
import io
from collections.abc import Coroutine
from functools import partial
from typing import Any, Literal
from urllib.parse import unquote

from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.codecs.codec import QUERY, Body, Encode
from kserve_v2.front.http.decode_pool import decode_in_pool
from kserve_v2.front.http.inference_routes import PREDICTIONS, UNREAD, InferenceRoute
from kserve_v2.front.http.replies import EVENTS, compressed, error_reply, event_of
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

_TIMING = b"%bserver-timing: queue;dur=%.3f, compute;dur=%.3f\r\n"


class HttpCall:
    """It writes exactly one reply, when it has its turn, unless it is cancelled first."""

    transport: Literal["http", "grpc", "model"] = "http"
    can_stream = False
    has_turn = False  # whether all earlier requests of its connection have been answered
    is_whole = False  # whether all of its body has arrived
    is_over = False  # whether its outcome is settled

    _encode: Encode
    _route: InferenceRoute
    _id = ""
    _body = b""  # Most bodies come in one piece.
    _buffer: io.BytesIO | None = None
    _size = _held = 0  # of the body, and of the room for uploads
    _lines = b""  # headers for any reply
    _began = 0.0  # if its route is counted
    _handle: Handle | None = None
    _task: "asyncio.Task[None] | None" = None
    _decoded: tuple[InferRequest, Encode] | Exception | None = None
    _early_reply: tuple[int, bytes, Body] | None = None
    _only_response: InferResponse | None = None
    _piecewise: PiecewiseReply | None = None

    def __init__(
        self, site: Site, writer: Writer, method: bytes, url: bytes, headers: RawHeaders
    ) -> None:
        self._site, self._writer = site, writer
        self.method, self._headers = method, headers
        self.header = dict(headers)
        path, _, self._query = url.partition(b"?")
        if self._query:
            self.header[QUERY] = self._query
        self._place = site.place_of(method, path)
        self.keep_alive = self.can_chunk = True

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
        self._size = size = self._size + len(chunk)
        service = self._site.service
        if self.is_over:
            return
        try:
            if size > service.max_request_bytes:
                raise TooLarge(service.max_request_bytes)
            if size > FREE_BYTES:
                self._held = service.uploads.hold(self._held, size)
            if size == len(chunk):
                self._body = chunk
                return
            if self._buffer is None:
                self._buffer = io.BytesIO()  # It grows in place, and gives its bytes with no copy.
                self._buffer.write(self._body)
            self._buffer.write(chunk)
        except Exception as error:  # A MemoryError too.
            self.on_error(as_serving_error(error))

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
        if self._buffer:
            self._body, self._buffer = self._buffer.getvalue(), None
        if self.is_over:
            return
        if route := self._place.route:
            self._begin_inference(route)
        else:
            self._run(self._ask_app())

    def cancel(self) -> None:
        """The caller has left."""
        if self._handle:
            self._handle.cancel()
        if self._task and self._place.route:  # A load call carries on.
            self._task.cancel()
        if self._piecewise:
            self._piecewise.cancel()
        self._end()
        self._count(499)

    def decode(self, target: Target) -> InferRequest:
        decoded, self._decoded = self._decoded, None
        if isinstance(decoded, Exception):
            raise decoded
        body, self._body = self._body, b""
        request, self._encode = decoded or self._route.decode(body, self.header, target)
        request.headers, request.query = self._headers, self._query
        request.wire_size = request.wire_size or len(body)
        self._id = request.id
        if self.can_stream:
            request.streaming, self._dialect = self._route.as_events, target.dialect
            if self._route is UNREAD:
                request.http = self.method.decode(), self._place.path
        return request

    def on_response(self, response: InferResponse) -> None:
        if self.can_stream:
            if self._route.as_events:
                return self._send_event(response)
            if (only := self._only(response)) is None:
                return None
            response = only
        status, lines, body = self._encode(response)
        lines = _with_timing(lines, response)
        if accepted := self.header.get(b"accept-encoding"):
            lines, body = compressed(lines, body, accepted)
        held = 0 if type(body) is bytes else bytes_held(response.outputs or {})
        return self._reply(status, lines, body, held)

    def on_error(self, error: ServingError) -> None:
        if self.is_over:
            return
        status, lines, body = error_reply(error, self._headers, self._id)
        if self._handle and self._route.as_events:
            status = 400 if status == 500 and self._dialect.failed_stream_is_400 else status
            self._end()
            self._piecewise_reply(status, EVENTS).add(event_of(body), 0, None)
        else:
            self._reply(status, lines, body)

    def _begin_inference(self, route: InferenceRoute) -> None:
        service, place = self._site.service, self._place
        coding = self.header.get(b"content-encoding", b"")
        try:
            if route is PREDICTIONS:
                model = service.catalog.find(place.name, place.version)
                route = UNREAD if model.description.reads_predictions else route
            self._route, self.can_stream = route, route.can_stream
            if coding or self._size > route.inline_bytes:
                target = service.catalog.find(place.name, place.version).target
                self._run(self._decode_in_pool(target, coding))
                return
        except ServingError as error:
            self.on_error(error)
            return
        self._infer()

    def _infer(self) -> None:
        service, place = self._site.service, self._place
        try:
            self._handle = service.infer(place.name, place.version, self)
        except Exception as error:
            self.on_error(as_serving_error(error))
        if self._held:  # The queue counts it from here on.
            self._held = service.uploads.hold(self._held, 0)

    async def _decode_in_pool(self, target: Target, coding: bytes) -> None:
        """Whatever goes wrong here is raised again inside the service, which counts it."""
        decode = partial(_decode_with_size, self._route, self.header, target)
        limit = self._site.service.max_request_bytes
        decoding, self._body = decode_in_pool(decode, self._body, coding, limit), b""
        try:
            self._decoded = await decoding
        except Exception as error:
            self._decoded = as_serving_error(error).copy()  # Its traceback holds the body.
        self._task = None
        self._infer()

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
        self._place, self._task = self._place._replace(template=template), None
        if (model := scope.get("model")) and not self.is_over:  # The path is one of its own.
            self._place = self._place._replace(route=UNREAD, name=model.name, version=model.version)
            self._begin_inference(UNREAD)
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

    def _send_event(self, response: InferResponse) -> None:
        assert self._handle is not None
        outputs, then = response.outputs, None if response.final else self._handle.acknowledge
        event = () if outputs is None else event_of(self._encode(response)[2])
        if response.final:
            self._end()
        reply = self._piecewise_reply(200, _with_timing(EVENTS, response))
        reply.add(event, bytes_held(outputs or {}), then)

    def _piecewise_reply(self, status: int, lines: bytes) -> PiecewiseReply:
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
        if self._began:
            self._count(status)
        if not self.is_whole and b"expect" in self.header:
            self.keep_alive = False  # Its body may never come.
        if isinstance(body, (bytes, list)):
            self._writer.reply(self, status, lines + self._lines, body)
        else:
            self._piecewise_reply(status, lines).add(body, held, None)

    def _end(self) -> None:
        if self._held:
            self._held = self._site.service.uploads.hold(self._held, 0)
        # Dropping these breaks the cycles, so that a large body is freed at once.
        self.is_over, self._handle, self._body, self._buffer = True, None, b"", None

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
    for name, value in response.headers.items():
        lines += f"{name}: {value}\r\n".encode()
    return lines
