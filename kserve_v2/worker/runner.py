"""A worker's life: load the model, run the calls that arrive, unload it."""

import gc
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from kserve_v2.api.handle import ServerHandle
from kserve_v2.api.model import Model
from kserve_v2.api.source import ModelSource
from kserve_v2.ipc.messages import (
    Answer,
    Cancel,
    Credit,
    DropSequence,
    FollowUp,
    InferReply,
    Loaded,
    LoadFailed,
    LoadTimeout,
    LogSettings,
    Message,
    Probe,
    ProbeResult,
)
from kserve_v2.observability import logs
from kserve_v2.system.cpus import narrow_threads
from kserve_v2.system.terminal import skip_breakpoints_with_no_input
from kserve_v2.worker.call import Call, OpenRequest, WorkerState, failure_listeners
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.describe import describe, runs_on_a_loop
from kserve_v2.worker.imports import ModelImports
from kserve_v2.worker.loading import build, explain
from kserve_v2.worker.server_client import ServerClient
from kserve_v2.worker.warm_up import WarmUp

if TYPE_CHECKING:
    import asyncio

log = logging.getLogger("kserve_v2")


class Runner:
    """The model runs on the thread that calls `run`, unless several sync calls run at once."""

    _model: Model
    _state: WorkerState

    def __init__(self, source: ModelSource, channel: ServerChannel) -> None:
        self._source = source
        self._channel = channel
        self._loop: asyncio.Runner | None = None
        self._client = ServerClient(channel, source.name)
        self._imports = ModelImports(source.folders, shared_process=source.in_thread)
        self._running_loop: asyncio.AbstractEventLoop | None = None
        self._open: dict[int, OpenRequest] = {}
        # A cancellation has its own socket, so it can overtake its request.
        self._admitting = threading.Lock()
        self._next_ticket = 0
        self._cancelled_early: set[int] = set()
        self._running: dict[int, Call] = {}  # by their first ticket

    def run(self, on_server_gone: Callable[[], None] = lambda: None) -> None:
        def server_gone() -> None:
            on_server_gone()
            self._imports.close()  # A load that hangs must not hold up the others.
            self._client.close()
            self._cancel_all()

        self._channel.listen(self._on_control, server_gone)
        if not self._source.in_thread:
            self._client.serve_forks()
            skip_breakpoints_with_no_input()
        try:
            if self._load():
                self._serve()
                self._unload()
        finally:
            if self._loop:
                self._loop.close()
            self._channel.close()

    def _load(self) -> bool:
        source = self._source
        logs.hear_model(f"{source.name}/{source.version}", source.folders)
        try:
            with closing(self._imports), self._client.loading(self._imports):
                self._imports.open()
                self._model = build(source, ServerHandle(self._client))
                self._report_load_timeout()
                self._share_threads()
                self._invoke(self._model.load)
                self._share_threads()
                description = describe(self._model, source, self._client)
                for batch in self._model.warm_up_calls:
                    self._warm_up(WarmUp(description, batch))
        except BaseException as error:
            level = logging.ERROR if logs.settings["load_tracebacks"] else logging.DEBUG
            log.log(level, "the model failed to load", exc_info=error)
            for listener in failure_listeners:
                listener(("", error))
            self._channel.send(LoadFailed(explain(error, source)))
            return False
        settings = description.settings
        room = settings.instances * settings.max_concurrency
        self._client.can_call_itself = room > 1 or description.signature.streaming
        self._state = WorkerState(
            self._channel, description, self._client, source.dialect, open=self._open
        )
        if not source.in_thread:
            # A full collection walks a framework's every object, and a call would wait for it.
            gc.collect()
            gc.freeze()
        plain, blobs = description.to_plain()
        self._channel.send(Loaded(plain), blobs)
        return True

    def _report_load_timeout(self) -> None:
        """The server knows of the one in model.toml, but not of a class's own."""
        own = getattr(self._model, "load_timeout_ms", None)
        if isinstance(own, int | float) and own >= 0:
            self._channel.tell(LoadTimeout(float(own)))

    def _share_threads(self) -> None:
        instances = getattr(self._model, "instances", 1)
        if type(instances) is int and instances > 1 and "instances" not in self._source.settings:
            narrow_threads(instances)

    def _warm_up(self, call: WarmUp) -> None:
        self._invoke(lambda: self._model.execute(call.requests))
        if self._loop:  # Late answers may need it to turn.
            import asyncio

            self._loop.run(asyncio.to_thread(call.wait))
        else:
            call.wait()

    def _unload(self) -> None:
        logs.packed_callers.set(b"")
        if not self._source.in_thread:
            gc.unfreeze()
        try:
            self._invoke(self._model.unload)
        except Exception:
            log.exception("the model failed to unload")

    def _invoke(self, hook: Callable[[], Any]) -> None:
        """An async model's hooks see its loop running, whether they are async or not."""

        async def on_the_loop(result: Any = None) -> None:
            result = result or hook()
            if inspect.isawaitable(result):
                await result

        if runs_on_a_loop(self._model):
            self._event_loop().run(on_the_loop())
        elif inspect.isawaitable(started := hook()):
            self._event_loop().run(on_the_loop(started))

    def _event_loop(self) -> "asyncio.Runner":
        import asyncio  # Only async models pay for this import.

        self._loop = self._loop or asyncio.Runner()
        return self._loop

    def _serve(self) -> None:
        concurrency = self._state.description.settings.max_concurrency
        if self._state.description.is_async:
            self._state.loop_thread = threading.get_ident()
            self._event_loop().run(self._serve_on_the_loop())
        elif concurrency == 1:
            self._read_calls(self._execute)
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(concurrency, "kserve-v2 model") as threads:
                self._read_calls(lambda call: threads.submit(self._execute, call))

    async def _serve_on_the_loop(self) -> None:
        import asyncio

        loop = self._running_loop = asyncio.get_running_loop()
        tasks: set[asyncio.Task[None]] = set()

        def start(call: Call) -> None:
            task = loop.create_task(self._execute_async(call))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

        await asyncio.to_thread(
            self._read_calls, lambda call: loop.call_soon_threadsafe(start, call)
        )
        await asyncio.gather(*tasks)

    def _read_calls(self, start: Callable[[Call], object]) -> None:
        takes_merged = self._state.description.takes_merged
        for message, blobs in self._channel.calls():
            call = Call(self._state, message, blobs)
            with self._admitting:
                self._next_ticket = message.call + message.size
                if takes_merged:
                    self._running[message.call] = call
                else:  # Now, so that a sequence's state is found in the order of the calls.
                    call.requests  # noqa: B018
                if self._cancelled_early:
                    self._cancel_overtaken()
            start(call)
            del call, message, blobs  # An idle worker should not hold its last inputs.
        self._cancel_all()

    def _cancel_overtaken(self) -> None:
        for ticket in [each for each in self._cancelled_early if each < self._next_ticket]:
            self._cancelled_early.remove(ticket)
            if request := self._find(ticket):
                request.call.cancel(request)

    def _execute(self, call: Call) -> None:
        try:
            pending = call.run(self._model)
            if pending is not None and inspect.isawaitable(pending):
                # A plain `def` that returns an awaitable.
                import asyncio

                asyncio.run(_awaited(pending))
        except BaseException as error:
            call.returned(error)
        else:
            call.returned(None)
        finally:
            self._running.pop(call.message.call, None)

    async def _execute_async(self, call: Call) -> None:
        import asyncio

        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        call.interrupt = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            pending = call.run(self._model)
            if pending is not None:
                await pending
        except BaseException as error:
            call.returned(error)
        else:
            call.returned(None)

    def _on_control(self, message: Message, blobs: list[Any]) -> None:
        match message:
            case Answer() | InferReply() | FollowUp():
                self._client.answered(message, blobs)
            case Credit(ticket):
                if request := self._open.get(ticket):
                    request.call.grant(request)
            case Cancel(ticket):
                self._cancel(ticket)
            case DropSequence(slot, serial):
                with self._admitting:  # The slot may have its next sequence already.
                    if self._state.sequences.get(slot, (None,))[0] == serial:
                        del self._state.sequences[slot]
            case LogSettings(values):
                logs.apply_settings(values)
            case Probe(name):
                threading.Thread(target=self._report_ready, args=[name], daemon=True).start()

    def _cancel(self, ticket: int) -> None:
        with self._admitting:
            request = self._find(ticket)
            if ticket >= self._next_ticket:
                self._cancelled_early.add(ticket)
        if request:
            request.call.cancel(request)

    def _find(self, ticket: int) -> OpenRequest | None:
        for first, call in self._running.copy().items():
            if first <= ticket < first + call.message.size:
                _ = call.requests  # Its model may look at them later.
        return self._open.get(ticket)

    def _report_ready(self, name: str) -> None:
        try:
            ready = self._model.report_held_ready(name) if name else self._model.report_ready()
            if inspect.isawaitable(ready):
                import asyncio

                loop, asking = self._running_loop, _awaited(ready)
                run = asyncio.run_coroutine_threadsafe
                ready = run(asking, loop).result() if loop else asyncio.run(asking)
        except Exception:
            log.exception("the model's readiness check failed")
            ready = False
        self._channel.tell(ProbeResult(name, bool(ready)))

    def _cancel_all(self) -> None:
        for request in list(self._open.values()):
            request.call.cancel(request)


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
