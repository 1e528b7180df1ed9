"""Opens the server's ports, and closes them when its stack unwinds."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from kserve_v2.ports import address, cannot_listen, listen
from kserve_v2.service import Service
from kserve_v2.tuning import new_threads_yield


class Doors:
    def __init__(self, service: Service, stack: AsyncExitStack) -> None:
        """Claims the ports, so that a taken one is reported before any model loads."""
        options = service.options
        self.hosts = {
            "http": options.host,
            "grpc": options.grpc_host or options.host,
            "metrics": options.metrics_host or options.host,
        }
        self.ports: dict[str, int] = {}
        self._service = service
        self._stack = stack
        self._sockets: dict[str, socket.socket] = {}
        self._stops: list[Callable[[float], Awaitable[None]]] = []
        for door, host in self.hosts.items():
            if (port := getattr(options, f"{door}_port")) is not None:
                self._sockets[door] = stack.enter_context(listen(host, port, f"--{door}-port"))
                self.ports[door] = self._sockets[door].getsockname()[1]

    async def open(self) -> None:
        from kserve_v2.rest.app import create_app, create_metrics_app
        from kserve_v2.rest.connection import Connection
        from kserve_v2.rest.listener import HttpListener

        service = self._service
        if listening := self._sockets.get("metrics"):
            metrics = HttpListener(create_metrics_app(service), listening)
            await metrics.start()
            self._stack.push_async_callback(metrics.stop, 1.0)
        self._stack.push_async_callback(self._drain)
        if listening := self._sockets.get("grpc"):
            with new_threads_yield():
                await self._open_grpc(listening)
        if listening := self._sockets.get("http"):
            http = HttpListener(create_app(service), listening, Connection.serving(service))
            await http.start()
            self._stops.append(http.stop)

    async def _open_grpc(self, claimed: socket.socket) -> None:
        from kserve_v2.grpc.choice import choose_engine
        from kserve_v2.grpc.engine import server_options
        from kserve_v2.grpc.methods import create_methods

        options, host = self._service.options, claimed.getsockname()[0]
        limit = options.max_grpc_request_bytes or options.max_request_bytes
        kind = await choose_engine(options.grpc_engine)
        engine = kind(create_methods(self._service), server_options(limit))
        claimed.close()  # gRPC makes its own socket, but says less when it cannot.
        port = options.grpc_port or 0
        try:
            self.ports["grpc"] = engine.bind(address(host, port))
        except OSError as error:
            raise cannot_listen(self.hosts["grpc"], port, "--grpc-port", error) from None
        await engine.start()
        self._stops.append(engine.stop)

    async def _drain(self) -> None:
        self._service.stopping = True
        self._service.loader.abandon()
        grace = self._service.options.exit_timeout_secs
        await asyncio.gather(*(stop(grace) for stop in self._stops))
