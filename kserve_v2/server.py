"""Starts the parts in order, and stops them in the reverse."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

import uvloop

import kserve_v2
from kserve_v2 import banner
from kserve_v2.model import Model
from kserve_v2.ports import address, cannot_listen, listen
from kserve_v2.repository.catalog import Catalog
from kserve_v2.repository.discovery import ONLY_VERSION, check_name, discover
from kserve_v2.service import Service
from kserve_v2.source import ModelSource

DRAIN_SECONDS = 30.0
DEFAULT_MAX_REQUEST_BYTES = 64 << 20


class Server:
    """Serves model objects by name, each in a thread, or the models at a path.

    As a context manager it runs in the background, and is ready on entry. `run` blocks instead.
    A port of 0 is any free one; the attribute of the same name then says which.
    """

    def __init__(
        self,
        models: Mapping[str, Model] | str | os.PathLike[str],
        *,
        host: str = "127.0.0.1",
        http_port: int = 8000,
        grpc_port: int = 8001,
        metrics_port: int | None = None,
        max_request_bytes: int = DEFAULT_MAX_REQUEST_BYTES,
        name: str | None = None,
    ) -> None:
        self.host = host
        self.http_port = http_port
        self.grpc_port = grpc_port
        self.metrics_port = metrics_port
        self._max_request_bytes = max_request_bytes
        if isinstance(models, Mapping):
            self._sources = [_source_of(name, model) for name, model in models.items()]
        else:
            self._sources = discover(Path(models), name)

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM. Raises LoadError if the server cannot start."""
        handle_signals = threading.current_thread() is threading.main_thread()
        # Frozen, the objects of a hundred imports are not walked by every full collection.
        uvloop.run(self._serve(lambda text: print(text, flush=True), gc.freeze, handle_signals))

    def __enter__(self) -> Self:
        ready: Future[None] = Future()

        def serve() -> None:
            try:
                uvloop.run(self._serve(lambda text: None, lambda: ready.set_result(None), False))
            except BaseException as error:
                if ready.done():
                    raise
                ready.set_exception(error)

        self._thread = threading.Thread(target=serve, name="kserve-v2", daemon=True)
        self._thread.start()
        ready.result()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(
        self, say: Callable[[str], None], on_ready: Callable[[], None], handle_signals: bool
    ) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        if handle_signals:
            for number in (signal.SIGINT, signal.SIGTERM):
                self._loop.add_signal_handler(number, self._on_signal)
        self._serving = asyncio.current_task()
        catalog = Catalog(self._sources)
        service = Service(catalog, self._max_request_bytes)
        with suppress(asyncio.CancelledError):
            async with AsyncExitStack() as stack:
                stack.push_async_callback(catalog.unload)
                loading = await self._open(service, stack)
                count = len(catalog.names())
                say(f"kserve-v2 {kserve_v2.__version__}")
                say(banner.addresses(self.host, self.http_port, self.grpc_port, self.metrics_port))
                say(f"Loading {count} model{'' if count == 1 else 's'}")
                stopped = asyncio.create_task(self._stop.wait())
                await asyncio.wait([loading, stopped], return_when=asyncio.FIRST_COMPLETED)
                if loading.done():
                    loading.result()
                    call = banner.first_call(catalog, self.host, self.http_port)
                    say(f"{banner.models(catalog)}\nReady. Try:\n  {call}")
                    on_ready()
                    await stopped

    def _on_signal(self) -> None:
        if self._stop.is_set() and self._serving:
            self._serving.cancel()  # A second signal does not wait.
        self._stop.set()

    async def _open(self, service: Service, stack: AsyncExitStack) -> "asyncio.Task[None]":
        """Open the ports, and start loading the models."""
        http_socket = stack.enter_context(listen(self.host, self.http_port, "--http-port"))
        self.http_port = http_socket.getsockname()[1]
        metrics_socket = None
        if self.metrics_port is not None:
            metrics_socket = listen(self.host, self.metrics_port, "--metrics-port")
            self.metrics_port = stack.enter_context(metrics_socket).getsockname()[1]
        listen(self.host, self.grpc_port, "--grpc-port").close()  # gRPC's own error says less.

        loading = asyncio.create_task(service.catalog.load())
        stack.push_async_callback(_cancel, loading)
        # The web libraries are slow to import, so worker processes start meanwhile. Threads must
        # not: two that import one package at once can each get half of it.
        if not any(source.in_thread for source in self._sources):
            await asyncio.sleep(0.001)
        from kserve_v2.grpc.aio_engine import AioEngine
        from kserve_v2.grpc.methods import create_methods
        from kserve_v2.rest.app import create_app, create_metrics_app
        from kserve_v2.rest.connection import Connection
        from kserve_v2.rest.listener import HttpListener

        if metrics_socket:
            metrics = HttpListener(create_metrics_app(service), metrics_socket)
            await metrics.start()
            stack.push_async_callback(metrics.stop, 1.0)
        grpc = AioEngine(create_methods(service), self._max_request_bytes)
        try:
            self.grpc_port = grpc.bind(address(http_socket.getsockname()[0], self.grpc_port))
        except OSError as error:
            raise cannot_listen(self.host, self.grpc_port, "--grpc-port", error) from None
        http = HttpListener(create_app(service), http_socket, Connection.serving(service))
        await grpc.start()
        await http.start()

        async def drain() -> None:
            service.stopping = True
            await asyncio.gather(http.stop(DRAIN_SECONDS), grpc.stop(DRAIN_SECONDS))

        stack.push_async_callback(drain)
        return loading


async def _cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def _source_of(name: str, model: Model) -> ModelSource:
    check_name(name)
    if not isinstance(model, Model):
        raise TypeError(f"model {name!r} must be an instance of a Model subclass, got {model!r}")
    return ModelSource(name, ONLY_VERSION, model, settings={"isolation": "thread"})
