"""Where a worker runs: in a process of its own, or in a thread of the server's."""

import asyncio
import io
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.supervision.templates import Descriptor, Template
from kserve_v2.ipc.start import pack_start
from kserve_v2.observability import logs
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.runner import Runner


class Host:
    """`ended` gets a few words on how the worker ended."""

    can_be_killed = False
    pid: int | None = None  # of a process of its own, once it has one

    def __init__(self) -> None:
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def kill(self) -> None:
        """End the worker now, if that is possible."""

    def _watch(self, name: str, until_ended: Callable[[], str]) -> None:
        def watch() -> None:
            how = "failed"
            try:
                how = until_ended()
            finally:
                with suppress(RuntimeError):  # The loop has closed.
                    self.ended.get_loop().call_soon_threadsafe(self.ended.set_result, how)

        threading.Thread(target=watch, name=f"kserve-v2 {name}", daemon=True).start()


class ThreadHost(Host):
    def __init__(
        self, source: ModelSource, work: socket.socket, control: socket.socket, arena: int | None
    ) -> None:
        super().__init__()
        runner = Runner(source, ServerChannel(work.dup(), control.dup(), arena))

        def run() -> str:
            runner.run()
            return "ended"

        self._watch(source.name, run)


class ProcessHost(Host):
    """A fork of a template.

    Both write to the status socket: the worker its pid, and the template how the worker ended.
    If the template dies, the worker carries on, and the socket closes when it has ended too.
    """

    can_be_killed = True

    def __init__(
        self,
        source: ModelSource,
        work: socket.socket,
        control: socket.socket,
        arena: int | None,
        template: Template,
    ) -> None:
        super().__init__()
        self._killed = False
        start = pack_start(source, logs.settings)
        self._status, their_status = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        passed: list[Descriptor] = [their_status, their_lifeline, work.dup(), control.dup()]
        passed += [] if arena is None else [io.FileIO(os.dup(arena))]

        def wait() -> str:
            with self._status, lifeline:
                try:
                    template.fork(passed)
                    self._status.sendall(start)
                except ConnectionError:
                    pass  # What has ended, and how, is found out next.
                except OSError as error:
                    return f"could not be started ({error})"
                how = self._follow(template)
                self._kill_group()
            return "hung, and was killed" if self._killed else how

        template.hold_until(self.ended)
        self._watch(source.name, wait)

    def kill(self) -> None:
        if not self.ended.done():
            self._killed = True
            self._kill_group()
            if self.pid is None:  # A worker that is forked after all finds its lifeline closed.
                with suppress(OSError):
                    self._status.shutdown(socket.SHUT_RDWR)

    def _follow(self, template: Template) -> str:
        with suppress(ConnectionError), self._status.makefile(buffering=256) as lines:
            for kind, value in (line.strip().split(" ", 1) for line in lines):
                if kind == "exit":
                    return _how_it_ended(int(value))
                if kind == "error":
                    return f"could not be started ({value})"
                self.pid, template.has_forked = int(value), True
        if self.pid is None and not self._killed:  # The template died first, perhaps in an import.
            with suppress(subprocess.TimeoutExpired):
                return _how_it_ended(template.process.wait(0.25))
        return "ended"

    def _kill_group(self) -> None:
        if self.pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


def _how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
