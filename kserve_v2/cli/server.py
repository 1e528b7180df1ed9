"""Starts the parts in order, and stops them in the reverse."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from typing import Any, Self

import uvloop

from kserve_v2.cli import banner
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.first_scan import find_models, first_scan
from kserve_v2.engine.service import Service
from kserve_v2.front.listeners import Listeners
from kserve_v2.observability import logs
from kserve_v2.protocol.errors import LoadError, listed, quoted
from kserve_v2.protocol.version import __version__
from kserve_v2.system.limits import allow_many_files, keep_freed_memory
from kserve_v2.system.terminal import terminal_restored

PathLike = str | os.PathLike[str]


class Server:
    """Serves models or functions by name, each in a thread, or the models at paths or URLs.

    As a context manager it runs in the background, and is ready on entry. `run` blocks instead.
    The options are the command's flags. A port of 0 is any free one; the attribute of the same
    name then says which.
    """

    def __init__(
        self, models: Mapping[str, object] | PathLike | Sequence[PathLike], **options: Any
    ) -> None:
        self._options = Options(**options).in_force()
        self._finder, self._found = find_models(models, self._options)
        self.host = self._options.host
        self.http_port = self._options.http_port
        self.grpc_port = self._options.grpc_port
        self.metrics_port = self._options.metrics_port

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM. Raises LoadError if the server cannot start."""
        keep_freed_memory(one_heap=True)
        allow_many_files()
        handle_signals = threading.current_thread() is threading.main_thread()
        uvloop.run(self._serve(logs.say, _tune_garbage_collection, handle_signals))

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
        service = Service(self._options, self._finder)
        found = self._found
        names = [] if found is None else service.control.plan_start(found)
        with suppress(asyncio.CancelledError):
            async with AsyncExitStack() as stack:
                if self._options.debug:
                    stack.enter_context(terminal_restored())
                if self._finder:
                    stack.enter_context(self._finder.opened())
                if service.tracing:
                    stack.callback(service.tracing.flush)
                stack.callback(service.templates.stop)
                stack.push_async_callback(service.loader.stop)
                early = None if self._options.listen_when_ready else Listeners(service, stack)
                if found is not None:
                    loading = service.loader.spawn(service.control.start(names, found))
                # The web libraries are slow to import, so worker processes start meanwhile.
                # Threads must not: two that import one package at once can each get half of it.
                if found and not any(s.in_thread for each in found.values() for s in each.sources):
                    await asyncio.sleep(0.001)
                import_module("kserve_v2.front.http.app")
                say(f"kserve-v2 {__version__}")
                if early:
                    say(await self._open(early, service))
                if found is None:
                    say("Loading from remote storage")
                    loading = service.loader.spawn(self._download_and_load(service))
                else:
                    say(f"Loading {len(names)} model{'' if len(names) == 1 else 's'}")
                stopped = asyncio.create_task(self._stop.wait())
                await asyncio.wait([loading, stopped], return_when=asyncio.FIRST_COMPLETED)
                if loading.done():
                    loading.result()
                    _check_endpoint(service)
                    if not early:
                        say(await self._open(Listeners(service, stack), service))
                    say(banner.ready(service.catalog, self._options, self.http_port))
                    on_ready()
                    await stopped

    async def _open(self, listeners: Listeners, service: Service) -> str:
        """Returns the addresses, for the start-up message."""
        await listeners.open()
        ports = map(listeners.ports.get, ("http", "grpc", "metrics"))
        self.http_port, self.grpc_port, self.metrics_port = ports
        service.grpc_port = self.grpc_port
        return banner.addresses(listeners.hosts, listeners.ports, self._options)

    async def _download_and_load(self, service: Service) -> None:
        found = await asyncio.to_thread(first_scan, self._finder, self._options)
        await service.control.start(service.control.plan_start(found), found)

    def _on_signal(self) -> None:
        if self._stop.is_set() and self._serving:
            self._serving.cancel()  # A second signal does not wait.
        self._stop.set()


def _check_endpoint(service: Service) -> None:
    """Its callers name no model, so they would wait for ever."""
    endpoint, catalog = service.options.endpoint, service.catalog
    if endpoint and not catalog.default_name(endpoint.model):
        wanted = f"the model {quoted(endpoint.model)}" if endpoint.model else "one model"
        raise LoadError(
            f"{endpoint.predict_path} needs {wanted}, but those served are "
            f"{listed(catalog.names())}; name one of them as the default model"
        )


def _tune_garbage_collection() -> None:
    """Requests leave almost no cycles, and the objects of a hundred imports never die."""
    gc.freeze()
    gc.set_threshold(10_000)
