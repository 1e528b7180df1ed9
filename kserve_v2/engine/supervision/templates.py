"""The server's handles on template processes, from which every worker is forked.

The front process has threads and sockets, so it cannot fork a worker itself.
"""

import asyncio
import io
import re
import socket
import subprocess
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import distribution, entry_points
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.supervision.interpreters import last_installs, variables_for
from kserve_v2.system.cpus import worker_environment

Descriptor: TypeAlias = socket.socket | io.FileIO

# An idle BLAS thread spins for 2 to this power of cycles. The default costs more than a small load.
_BLAS_SPIN = "22"
_IDLE_SECONDS = 300.0  # with no worker, until a template gives its memory back


class Template:
    def __init__(
        self, python: str, variables: Mapping[str, str], modules: Sequence[str], debug: bool
    ) -> None:
        self.has_forked = False
        self._workers = 0
        self._idle: asyncio.TimerHandle | None = None
        self._requests, theirs = socket.socketpair()
        their_lifeline, self._lifeline = socket.socketpair()
        with theirs, their_lifeline:
            passed = [their_lifeline.fileno(), theirs.fileno()]
            self.process = subprocess.Popen(
                [python, "-P", "-u", "-m", "kserve_v2.worker", *map(str, passed), *modules],
                stdin=None if debug else subprocess.DEVNULL,  # for pdb, in any of its workers
                pass_fds=passed,
                env=variables,
                start_new_session=True,  # Ctrl-C is for the server, which stops workers last.
            )

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def fork(self, descriptors: Sequence[Descriptor]) -> None:
        """Hand these to a new worker, and close them here. It may block."""
        try:
            socket.send_fds(self._requests, [b"f"], [each.fileno() for each in descriptors])
        finally:
            for each in descriptors:
                each.close()

    def hold_until(self, ended: "asyncio.Future[str]") -> None:
        def release(_: object) -> None:
            self._workers -= 1
            if not self._workers and self.has_forked:
                self._idle = ended.get_loop().call_later(_IDLE_SECONDS, self.stop)
            elif not self._workers:  # It may hang in an import, so the next load gets a new one.
                self.stop()

        self._workers += 1
        if self._idle:
            self._idle.cancel()
        ended.add_done_callback(release)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._requests.close()
        self._lifeline.close()


class Templates:
    """Workers share a template when a fresh interpreter would have started alike for each."""

    def __init__(self, debug: bool = False) -> None:
        self.debug = debug
        self._templates: dict[Hashable, Template] = {}
        self._links: TemporaryDirectory[str] | None = None

    @property
    def pids(self) -> list[int]:
        return [each.process.pid for each in self._templates.values() if each.is_running]

    def for_model(self, source: ModelSource) -> Template:
        """Raises OSError if it has to be started, and cannot be."""
        python = source.python
        instances, threads = source.settings.get("instances", 1), source.settings.get("threads", 0)
        variables = variables_for(python, worker_environment(instances, threads))
        variables.setdefault("OPENBLAS_THREAD_TIMEOUT", _BLAS_SPIN)
        if python:
            variables["PYTHONPATH"] = str(self._our_code(source))
        modules = tuple(name for preloads in self._preloads.values() for name in preloads(source))
        # After an installation, a template's modules are no longer those on disk.
        surroundings = last_installs(python), Path().stat().st_ino
        key = (python, frozenset(variables.items()), modules, surroundings)
        self._templates = {k: each for k, each in self._templates.items() if each.is_running}
        if key not in self._templates:
            self._templates[key] = Template(
                str(python or sys.executable), variables, modules, self.debug
            )
        return self._templates[key]

    def stop(self) -> None:
        for template in self._templates.values():
            template.stop()
        if self._links:
            self._links.cleanup()

    def _our_code(self, source: ModelSource) -> Path:
        """A folder of links to our packages and the model's adapter, and to no other package."""
        self._links = self._links or TemporaryDirectory(prefix="kserve-v2-code-")
        adapter = re.split("[.:]", str(source.adapter))[0]
        folder = Path(self._links.name, adapter)
        folder.mkdir(parents=True, exist_ok=True)
        for package in {"kserve_v2", adapter, *(name.split(".")[0] for name in self._preloads)}:
            if (spec := find_spec(package)) and spec.origin:
                code = Path(spec.origin)
                code = code.parent if spec.submodule_search_locations else code
                with suppress(FileExistsError):
                    (folder / code.name).symlink_to(code)
        with suppress(FileExistsError):  # `open_model` finds an adapter by its entry point.
            (record := folder / "kserve_v2.dist-info").mkdir()
            for name in ("METADATA", "entry_points.txt"):
                (record / name).write_text(distribution("kserve-v2").read_text(name) or "", "utf-8")
        return folder

    @cached_property
    def _preloads(self) -> dict[str, Any]:
        return {entry.value: entry.load() for entry in entry_points(group="kserve_v2.preloads")}
