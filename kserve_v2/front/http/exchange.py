"""One inference over HTTP, from the first byte of its body to its reply."""

import asyncio
import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias

import orjson

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.codecs.compression import choose_coding, compress, inflate
from kserve_v2.front.codecs.v2_requests import decode_request
from kserve_v2.front.codecs.v2_responses import encode_response
from kserve_v2.front.http.decode_pool import SLOW_BYTES, decode_in_pool
from kserve_v2.observability.failures import report_failure
from kserve_v2.protocol.errors import ServingError, TooLarge, as_serving_error
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, RawHeaders

# Takes the status, the header lines (each ending in CRLF, none for the length) and the body.
Write: TypeAlias = Callable[[int, bytes, list[bytes]], None]

_JSON = b"content-type: application/json\r\n"
_BINARY = b"content-type: application/octet-stream\r\ninference-header-content-length: %d\r\n"
_TIMING = b"server-timing: queue;dur=%.3f, compute;dur=%.3f\r\n"
_ADVICE = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}
_COMPRESS_IN_A_THREAD = 1 << 17
_SLOW_COMPRESSED = SLOW_BYTES // 1000  # It may grow a thousandfold.


def error_reply(
    error: ServingError, headers: RawHeaders, own_id: str = ""
) -> tuple[int, bytes, list[bytes]]:
    """It also logs the failure."""
    id, message = report_failure(error, headers, own_id)
    lines = b"%b%bx-request-id: %b\r\n" % (_JSON, _ADVICE.get(error.status, b""), id.encode())
    return error.status, lines, [orjson.dumps({"error": message})]


def extra_lines(response: InferResponse) -> bytes:
    """The timing, and the headers that the model set."""
    lines = _TIMING % (response.queue_seconds * 1000, response.compute_seconds * 1000)
    for name, value in response.headers.items():
        lines += f"{name}: {value}\r\n".encode()
    return lines


class Exchange:
    """It writes exactly one reply, unless it is cancelled first."""

    can_stream = False
    transport: Literal["http", "grpc"] = "http"
    _id = ""
    _held = 0  # of the room for uploads
    _task: "asyncio.Task[None] | None" = None
    _decoded: "asyncio.Future[InferRequest] | None" = None

    def __init__(
        self,
        service: Service,
        name: str,
        version: str,
        headers: RawHeaders,
        query: bytes,
        write: Write,
    ) -> None:
        self.over = False
        self._service = service
        self._name = name
        self._version = version
        self._headers = headers
        self._header = dict(headers).get
        self._query = query
        self._write = write
        self._first = b""  # Most bodies come in one piece.
        self._body: io.BytesIO | None = None
        self._size = 0
        self._job: Handle | None = None

    def check_length(self) -> None:
        """Refuse a body that says it is too large, before any of it is read."""
        if int(self._header(b"content-length", 0)) > self._service.max_request_bytes:
            self.on_error(TooLarge(self._service.max_request_bytes))

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > self._service.max_request_bytes:
            self.on_error(TooLarge(self._service.max_request_bytes))
        elif self._size > FREE_BYTES and not self.over:
            try:
                self._held = self._service.uploads.hold(self._held, self._size)
            except ServingError as error:
                self.on_error(error)
        if not self.over:
            if self._body is None and self._size > len(chunk):
                self._body = io.BytesIO()  # It grows in place, and gives its bytes with no copy.
                self._body.write(self._first)
            if self._body is None:
                self._first = chunk
            else:
                self._body.write(chunk)

    def start(self) -> None:
        """The whole body has arrived."""
        size = self._size
        if size > _SLOW_COMPRESSED and not self.over and self._is_slow_to_decode(size):
            self._task = asyncio.create_task(self._decode_in_pool())
        else:
            self._submit()

    def cancel(self) -> None:
        if self._job:
            self._job.cancel()
        if self._task:
            self._task.cancel()
        self._end()

    def decode(self, model: ServedModel) -> InferRequest:
        if self._decoded is not None:
            return self._decoded.result()
        body = self._first if self._body is None else self._body.getvalue()
        self._first, self._body = b"", None
        if coding := self._header(b"content-encoding"):
            body = inflate(body, coding, self._service.max_request_bytes)
        request, self._binary_outputs = decode_request(
            body,
            self._header(b"inference-header-content-length"),
            model.signature,
            model.description.settings.max_batch_size > 0,
            model.dialect,
        )
        request.headers, request.query, request.wire_size = self._headers, self._query, len(body)
        self._dialect, self._id = model.dialect, request.id
        return request

    def _submit(self) -> None:
        if not self.over:
            try:
                self._job = self._service.infer(self._name, self._version, self)
            except Exception as error:
                self.on_error(as_serving_error(error))
            if self._held:  # The queue counts it from here on.
                self._held = self._service.uploads.hold(self._held, 0)

    def _is_slow_to_decode(self, size: int) -> bool:
        return size > SLOW_BYTES or bool(self._header(b"content-encoding"))

    async def _decode_in_pool(self) -> None:
        """Whatever goes wrong here is raised again when the request is submitted."""
        with suppress(ServingError):
            decoding = decode_in_pool(
                self.decode, self._service.catalog.find(self._name, self._version)
            )
            try:
                await asyncio.wait([decoding])
            finally:
                decoding.cancel()
            self._decoded = decoding
            del decoding  # Its error's traceback leads back to this frame, and holds the body.
        self._task = None
        self._submit()
        self._decoded = None

    def on_response(self, response: InferResponse) -> None:
        text, binary = encode_response(response, self._binary_outputs, self._dialect)
        lines = (_BINARY % len(text) if binary else _JSON) + extra_lines(response)
        body = [text, *binary]
        accepted = self._header(b"accept-encoding")
        if accepted and (coding := choose_coding(accepted, sum(map(len, body)))):
            lines += b"content-encoding: %b\r\nvary: accept-encoding\r\n" % coding
            self._reply_compressed(lines, b"".join(body), coding)
        else:
            self._reply(200, lines, body)

    def on_error(self, error: ServingError) -> None:
        if not self.over:
            self._reply(*error_reply(error, self._headers, self._id))

    def _reply_compressed(self, lines: bytes, body: bytes, coding: bytes) -> None:
        if len(body) < _COMPRESS_IN_A_THREAD:
            self._reply(200, lines, [compress(body, coding)])
        else:
            work = asyncio.get_running_loop().run_in_executor(None, compress, body, coding)
            work.add_done_callback(partial(self._on_compressed, lines))

    def _on_compressed(self, lines: bytes, work: "asyncio.Future[bytes]") -> None:
        if error := work.exception():
            self.on_error(as_serving_error(error))
        else:
            self._reply(200, lines, [work.result()])

    def _reply(self, status: int, lines: bytes, body: list[bytes]) -> None:
        if not self.over:
            write = self._write
            self._end()
            write(status, lines, body)

    def _end(self) -> None:
        if self._held:
            self._held = self._service.uploads.hold(self._held, 0)
        # Dropping these breaks the cycles, so that a large body is freed at once.
        self.over, self._job, self._write = True, None, _discard
        self._first, self._body = b"", None


def _discard(status: int, lines: bytes, body: list[bytes]) -> None:
    pass
