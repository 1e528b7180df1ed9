"""Opens the server's ports, and closes them when its stack unwinds."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from time import monotonic
from typing import TYPE_CHECKING

from kserve_v2.engine.service import Service
from kserve_v2.front.ports import cannot_listen, listen
from kserve_v2.front.tls import Tls

if TYPE_CHECKING:
    from kserve_v2.front.http.listener import HttpListener


class Listeners:
    def __init__(self, service: Service, stack: AsyncExitStack) -> None:
        """Claims the ports, so that a taken one is reported before any model loads."""
        options = service.options
        self.hosts = {
            "http": options.host,
            "grpc": options.grpc_host or options.host,
            "metrics": options.metrics_host or options.host,
            "endpoint": options.host,
        }
        self.ports: dict[str, int] = {}
        self._service = service
        self._stack = stack
        self._http: list[HttpListener] = []
        wants_tls = options.tls_cert or options.tls_key or options.tls_client_ca
        self._tls = Tls(options) if wants_tls else None
        self._sockets: dict[str, socket.socket] = {}
        self._finishes: list[Callable[[float], Awaitable[None]]] = []
        ports = {each: getattr(options, f"{each}_port") for each in ("http", "grpc", "metrics")}
        ports["endpoint"] = options.endpoint and options.endpoint.port
        for transport, host in self.hosts.items():
            if (port := ports[transport]) is not None:
                flag = "the platform's port" if transport == "endpoint" else f"--{transport}-port"
                self._sockets[transport] = stack.enter_context(listen(host, port, flag))
                self.ports[transport] = self._sockets[transport].getsockname()[1]

    async def open(self) -> None:
        from kserve_v2.front.console.routes import OPEN_PATHS, add_console
        from kserve_v2.front.http.app import create_app, create_endpoint_app, create_metrics_app
        from kserve_v2.front.http.inference_routes import ROUTES
        from kserve_v2.front.http.listener import HttpListener
        from kserve_v2.front.http.site import Site

        service, options = self._service, self._service.options
        if listening := self._sockets.get("metrics"):
            metrics = HttpListener(Site(service, create_metrics_app(service)))
            await metrics.start(listening)
            self._stack.push_async_callback(metrics.stop, 1.0)
        self._stack.push_async_callback(self._drain)
        if listening := self._sockets.get("grpc"):
            await self._open_grpc(listening)
        sites, endpoint = {}, options.endpoint
        if endpoint and "endpoint" in self._sockets:
            app = create_endpoint_app(service, endpoint)
            sites["endpoint"], endpoint = Site(service, app, endpoint=endpoint), None
        if "http" in self._sockets:
            app = create_app(service)
            if options.ui:
                add_console(app, service)
            sites["http"] = Site(service, app, ROUTES, OPEN_PATHS if options.ui else (), endpoint)
        for transport, site in sites.items():
            http = HttpListener(site)
            tls = self._tls.context if self._tls and options.tls_for_http else None
            await http.start(self._sockets[transport], tls)
            self._finishes.append(http.finish)
            self._http.append(http)

    async def _open_grpc(self, claimed: socket.socket) -> None:
        from kserve_v2.front.grpc.engine_selection import choose_engine
        from kserve_v2.front.grpc.methods import create_methods

        options = self._service.options
        engine = choose_engine(options.grpc_engine)(create_methods(self._service), self._service)
        try:
            self.ports["grpc"] = await engine.start(claimed, self._tls)
        except OSError as error:
            port = options.grpc_port or 0
            raise cannot_listen(self.hosts["grpc"], port, "--grpc-port", error) from None
        self._finishes.append(engine.stop)

    async def _drain(self) -> None:
        """The REST port closes last, so that probes hear that the server is not ready."""
        service, options = self._service, self._service.options
        service.stopping = True
        if not service.demand:  # Calls that have been accepted may be waiting for a load.
            service.loader.abandon()
        if options.shutdown_delay_secs and service.control.has_started:
            await asyncio.sleep(options.shutdown_delay_secs)
        service.refusing, deadline = True, monotonic() + options.exit_timeout_secs
        await asyncio.gather(*(finish(options.exit_timeout_secs) for finish in self._finishes))
        for http in self._http:
            await http.stop(deadline - monotonic())
