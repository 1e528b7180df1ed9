"""An engine on `grpc.aio`, grpcio's public API."""

import asyncio
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

import grpc

from kserve_v2.engine.options import Options
from kserve_v2.front.grpc.engine import (
    Methods,
    Streaming,
    Unary,
    details_of,
    raw_headers,
    server_options,
)
from kserve_v2.protocol.errors import Unavailable, as_serving_error
from kserve_v2.protocol.messages import RawHeaders


class _AioRpc:
    request_id = ""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._reply_headers: dict[str, str] = {}
        self._has_written = False

    @property
    def headers(self) -> RawHeaders:
        return raw_headers(self._context.invocation_metadata() or ())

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


class AioEngine:
    def __init__(self, methods: Methods, options: Options) -> None:
        self._router = _Router(methods)
        self._server = grpc.aio.server(
            handlers=[self._router], options=list(server_options(options).items())
        )

    def bind(self, address: str, credentials: Any = None) -> int:
        try:
            if credentials is not None:
                return self._server.add_secure_port(address, credentials)
            return self._server.add_insecure_port(address)
        except RuntimeError:
            raise OSError("gRPC could not bind it") from None

    async def start(self) -> None:
        await self._server.start()

    async def stop(self, grace: float) -> None:
        for stream in self._router.streams:
            stream.stop_reading()
        await self._server.stop(grace)
