"""Starts each server with all its processes on one core, and measures what they use."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MODELS = Path(__file__).parent / "models"
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]


@dataclass
class Started:
    http_port: int
    grpc_port: int
    process: psutil.Process
    seconds_to_ready: float

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self.family())

    def megabytes(self) -> float:
        """Proportional set size: a page that several processes share counts once."""
        return sum(each.memory_full_info().pss for each in self.family()) / 1e6


def command_for(server: str, peers: Path, models: Path, ports: list[int]) -> list[str]:
    flags = [
        f"--{kind}-port={n}" for kind, n in zip(("http", "grpc", "metrics"), ports, strict=True)
    ]
    if server == "triton":
        return [str(peers / "bin/tritonserver"), f"--model-repository={models}", *flags]
    return [sys.executable, "-m", "kserve_v2", "serve", str(models), *flags]


@contextmanager
def started(server: str, model: str, peers: Path) -> Iterator[Started]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        shutil.copytree(MODELS / server / model, Path(scratch, model))
        ports = _free_ports(3)
        command = [
            "taskset",
            "-c",
            str(SERVER_CORE),
            *command_for(server, peers, Path(scratch), ports),
        ]
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not _is_ready(ports[0], model):
                if process.poll() is not None or time.monotonic() - began > 120:
                    log.seek(0)
                    raise SystemExit(f"{server} did not start:\n{log.read()}")
                time.sleep(0.01)
            yield Started(*ports[:2], psutil.Process(process.pid), time.monotonic() - began)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def _is_ready(port: int, model: str) -> bool:
    try:
        urllib.request.urlopen(
            f"http://127.0.0.1:{port}/v2/models/{model}/ready", timeout=5
        ).close()
    except OSError:
        return False
    return True
