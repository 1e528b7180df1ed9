"""An engine on `grpc.aio`, for platforms where the fast one cannot be installed."""

import asyncio
import base64
import socket
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

import grpc

from kserve_v2.engine.options import Options
from kserve_v2.engine.service import Service
from kserve_v2.front.grpc.engine import (
    MAX_METADATA_BYTES,
    Methods,
    Streaming,
    Unary,
    connection_age,
    details_of,
    request_limit,
)
from kserve_v2.front.ports import address
from kserve_v2.front.tls import Tls
from kserve_v2.protocol.errors import Unavailable, as_serving_error
from kserve_v2.protocol.messages import RawHeaders

_MOST_PENDING_CALLS = 20_000
_LARGEST_OPTION = (1 << 31) - 1


class _AioRpc:
    request_id = ""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._reply_headers: dict[str, str] = {}
        self._has_written = False
        self._sent = 0
        self._task = asyncio.current_task()

    @property
    def headers(self) -> RawHeaders:
        return [
            (name.encode(), base64.b64encode(value) if type(value) is bytes else value.encode())
            for name, value in self._context.invocation_metadata() or ()
        ]

    @property
    def deadline(self) -> float | None:
        remaining = self._context.time_remaining()
        return None if remaining is None else monotonic() + remaining

    def set_reply_headers(self, headers: Mapping[str, str]) -> None:
        self._reply_headers |= headers
        self._context.set_trailing_metadata(tuple(self._reply_headers.items()))

    async def read(self) -> bytes | None:
        message = await self._context.read()
        return message if isinstance(message, bytes) else None

    async def write(self, message: bytes) -> None:
        await self.begin_reply()
        await self._context.write(message)
        self._sent += len(message)

    def bytes_sent(self) -> int:
        return self._sent

    def drop(self) -> None:
        if self._task:
            self._task.cancel()

    async def begin_reply(self) -> None:
        if self._reply_headers and not self._has_written:
            await self._context.send_initial_metadata(tuple(self._reply_headers.items()))
        self._has_written = True

    def fail(self, fault: Exception) -> None:
        if not self._context.done():
            error = as_serving_error(fault)
            self._context.set_code(grpc.StatusCode[error.grpc_code])
            self._context.set_details(details_of(error, self))


class _AioStream(_AioRpc):
    """Clients hold idle streams open, and those must not hold up a shutdown."""

    cut_short = False
    _stopping = False
    _waiting: asyncio.Timeout | None = None

    async def read(self) -> bytes | None:
        try:
            if not self._stopping:
                async with asyncio.timeout(None) as self._waiting:
                    return await super().read()
        except TimeoutError:
            pass
        finally:
            self._waiting = None
        self.cut_short = True
        return None

    def stop_reading(self) -> None:
        self._stopping = True
        if self._waiting:
            self._waiting.reschedule(0)


async def _unary(method: Unary, request: bytes, context: Any) -> bytes:
    rpc = _AioRpc(context)
    try:
        reply = await method(request, rpc)
        await rpc.begin_reply()
    except Exception as fault:
        rpc.fail(fault)
        return b""
    return reply


async def _streaming(
    method: Streaming, streams: set[_AioStream], requests: Any, context: Any
) -> None:
    rpc = _AioStream(context)
    streams.add(rpc)
    try:
        await method(rpc)
        if rpc.cut_short:
            raise Unavailable("the server is stopping; try again")
    except grpc.aio.BaseError:
        pass  # The caller left in the middle of a write.
    except Exception as fault:
        rpc.fail(fault)
    finally:
        streams.discard(rpc)


class _Router(grpc.GenericRpcHandler):
    def __init__(self, methods: Methods) -> None:
        self.streams: set[_AioStream] = set()
        self._handlers: dict[str, Any] = {}
        for path, unary in methods.unary.items():
            self._handlers[path] = grpc.unary_unary_rpc_method_handler(partial(_unary, unary))
        for path, method in methods.streaming.items():
            self._handlers[path] = grpc.stream_stream_rpc_method_handler(
                partial(_streaming, method, self.streams)
            )

    def service(self, handler_call_details: Any) -> Any:
        return self._handlers.get(handler_call_details.method)


def _server_options(options: Options) -> list[tuple[str, int]]:
    age = round((connection_age(options) or 0) * 1000)
    grace = round((options.grpc_connection_grace_secs or 0) * 1000)
    chosen = {
        **({"grpc.max_connection_age_ms": age} if age else {}),
        **({"grpc.max_connection_age_grace_ms": grace} if grace else {}),
        "grpc.server_handshake_timeout_ms": int(options.read_timeout_secs * 1000),
        "grpc.max_receive_message_length": request_limit(options),
        "grpc.max_send_message_length": -1,
        "grpc.max_metadata_size": MAX_METADATA_BYTES,
        "grpc.so_reuseport": 0,  # or a taken port would be shared in silence
        # Past 1,000 calls that the loop has yet to take, gRPC would cancel some at random.
        "grpc.server.max_pending_requests": _MOST_PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": _MOST_PENDING_CALLS,
        # Clients that ping to keep a connection alive are not to be sent away.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 500,
        "grpc.enable_channelz": 0,
    }
    return [(name, min(value, _LARGEST_OPTION)) for name, value in chosen.items()]


class AioEngine:
    def __init__(self, methods: Methods, service: Service) -> None:
        self._router = _Router(methods)
        self._port = service.options.grpc_port or 0
        self._server = grpc.aio.server(
            handlers=[self._router], options=_server_options(service.options)
        )

    async def start(self, listening: socket.socket, tls: Tls | None) -> int:
        place = address(listening.getsockname()[0], self._port)
        listening.close()  # gRPC makes its own socket, but says less when it cannot.
        try:
            if tls:
                pairs: Any = [(tls.key, tls.chain)]
                credentials = grpc.ssl_server_credentials(pairs, tls.roots or None, bool(tls.roots))
                port = self._server.add_secure_port(place, credentials)
            else:
                port = self._server.add_insecure_port(place)
        except RuntimeError:
            raise OSError("gRPC could not bind it") from None
        await self._server.start()
        return port

    async def stop(self, grace: float) -> None:
        for stream in self._router.streams:
            stream.stop_reading()
        await self._server.stop(grace)
