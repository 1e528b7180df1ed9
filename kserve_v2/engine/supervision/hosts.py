"""Where a worker runs: in a process of its own, or in a thread of the server's."""

import asyncio
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from kserve_v2.api.source import ModelSource
from kserve_v2.observability import logs
from kserve_v2.system.cpus import worker_environment
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.runner import Runner

_SECRET = re.compile("KSERVE_V2_(API_KEY|CONTROL_KEY|TLS_KEY)")


class Host:
    """`ended` gets a few words on how the worker ended."""

    can_be_killed = False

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
    """A fresh interpreter, never a fork: the server has gRPC threads."""

    can_be_killed = True

    def __init__(
        self, source: ModelSource, work: socket.socket, control: socket.socket, arena: int | None
    ) -> None:
        super().__init__()
        self._killed = False
        variables = worker_environment(source.settings.get("instances", 1))
        their_end, lifeline = os.pipe()
        passed = [their_end, work.fileno(), control.fileno(), *([] if arena is None else [arena])]
        try:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "kserve_v2.worker", *map(str, passed)],
                stdin=subprocess.PIPE,
                pass_fds=passed,
                env={name: value for name, value in variables.items() if not _SECRET.match(name)},
                start_new_session=True,  # Ctrl-C is for the server, which stops workers last.
            )
        except OSError:
            os.close(lifeline)
            raise
        finally:
            os.close(their_end)

        def wait() -> str:
            process.communicate(pickle.dumps((source, logs.settings)))
            self._kill_group()
            os.close(lifeline)
            return "hung, and was killed" if self._killed else _how_it_ended(process.returncode)

        self._watch(source.name, wait)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._killed = True
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
