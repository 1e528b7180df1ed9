"""Runs a server with all its processes on one core, and measures what they use."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from pathlib import Path

import psutil

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
NO_TELEMETRY = {
    "OTEL_SDK_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


@dataclass
class Started:
    http_port: int
    grpc_port: int
    metrics_port: int
    models: Sequence[str]
    process: psutil.Process
    seconds_to_ready: float

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def has_crashed(self) -> bool:
        return not self.process.is_running() or self.process.status() == psutil.STATUS_ZOMBIE

    def pause(self) -> None:
        """Parents stop first and go on last, so that none sees its child fall silent."""
        with suppress(psutil.NoSuchProcess):
            for each in self.family():
                each.suspend()

    def resume(self) -> None:
        for each in [] if self.has_crashed() else reversed(self.family()):
            with suppress(psutil.NoSuchProcess):
                each.resume()

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self.family())

    def megabytes(self) -> float:
        """Proportional set size: a page that several processes share counts once."""
        return sum(each.memory_full_info().pss for each in self.family()) / 1e6

    def counter(self, name: str) -> float:
        """A Prometheus counter, summed over its labels."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))

    def rows_and_calls(self) -> tuple[float, float]:
        return self.counter("nv_inference_count"), self.counter("nv_inference_exec_count")

    def mean_batch_since(self, before: tuple[float, float]) -> float:
        rows, calls = self.rows_and_calls()
        return (rows - before[0]) / (calls - before[1])


def port_flags(ports: list[int]) -> list[str]:
    kinds = ("http", "grpc", "metrics")
    return [f"--{kind}-port={port}" for kind, port in zip(kinds, ports, strict=True)]


def command_for(server: str, peers: Path, models: Path, ports: list[int]) -> list[str]:
    if server == "triton":
        return [str(peers / "bin/tritonserver"), f"--model-repository={models}", *port_flags(ports)]
    return [sys.executable, "-m", "kserve_v2", "serve", str(models), *port_flags(ports)]


@contextmanager
def started(
    command: list[str], ports: list[int], models: Sequence[str], folder: Path, is_v2: bool = True
) -> Iterator[Started]:
    """A server that does not speak v2 is ready once it listens."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(
            ["taskset", "-c", str(SERVER_CORE), *command],
            cwd=folder,
            env=os.environ | NO_TELEMETRY,
            stdout=log,
            stderr=log,
        )
        children: list[psutil.Process] = []
        is_up = partial(is_ready, ports[0])
        try:
            awaited = list(models) or [""] * is_v2
            while (awaited := list(dropwhile(is_up, awaited))) or not _listens(ports[1]):
                if process.poll() is not None or time.monotonic() - began > 180:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.03)
            running = Started(*ports, models, psutil.Process(process.pid), time.monotonic() - began)
            children = running.family()[1:]
            try:
                yield running
            finally:
                running.resume()
        finally:
            _stop(process, children)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def is_ready(port: int, model: str) -> bool:
    """With no model, the server."""
    try:
        what = f"models/{model}" if model else "health"
        urllib.request.urlopen(f"http://127.0.0.1:{port}/v2/{what}/ready", timeout=5).close()
    except OSError:
        return False
    return True


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _stop(process: subprocess.Popen[bytes], children: list[psutil.Process]) -> None:
    """Leaves no child behind to take CPU from the next server, even if this one crashed."""
    if process.poll() is None:
        children = children + psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(4)
    for each in (process, *children):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
