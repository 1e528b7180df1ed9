"""Runs h2load, or wrk for requests that all differ, on the other core."""

import os
import re
import signal
import struct
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from calls import Call, Failed, check
from servers import LOAD_CORE, Started

GRPC_PREFIX = struct.Struct(">BI")  # not compressed; the message's length
WARM_UP_SECONDS = 0.4
ENOUGH_REPLIES = 16
# A virtual machine's host may take the cores away. Past this share of the time, we measure again.
QUIET_HOST, MOST_ATTEMPTS = 0.05, 3


@dataclass
class Load:
    requests: int
    per_second: float
    p50_ms: float
    p99_ms: float


def h2load(server: Started, call: Call, reply_bytes: int, connections: int, seconds: float) -> Load:
    """Keeps one request in flight on each connection. Raises Failed on any error."""
    with tempfile.TemporaryDirectory() as scratch:
        data, log = Path(scratch, "body"), Path(scratch, "log")
        prefix = GRPC_PREFIX.pack(0, len(call.body)) if call.is_grpc else b""
        data.write_bytes(prefix + call.body)
        flags = [f"-c{connections}", f"-D{seconds * 1000:.0f}ms", f"-d{data}", f"--log-file={log}"]
        flags += [f"-H{name}: {value}" for name, value in call.headers.items()]
        flags += [] if call.is_grpc else ["--h1"]
        summary = subprocess.check_output(
            ["taskset", "-c", str(LOAD_CORE), "h2load", *flags, call.url(server)],
            text=True,
            timeout=seconds + 60,
        )
        least_bytes = GRPC_PREFIX.size + reply_bytes if call.is_grpc else 0
        return read_load(summary, log.read_text(), least_bytes)


def read_load(summary: str, log: str, bytes_each: int) -> Load:
    """A gRPC error has status 200 too, but no body: `bytes_each` is what a success carries."""
    starts, statuses, micros = np.array(log.split(), np.int64).reshape(-1, 3).T
    if not len(starts):
        return Load(0, 0, np.nan, np.nan)
    if (statuses != 200).any():
        raise Failed(f"statuses {np.unique(statuses).tolist()} under load")
    if failed := int(re.search(r"(\d+) failed", summary)[1]):
        raise Failed(f"{failed} requests failed under load")
    received = int(re.search(r"\((\d+)\) data", summary)[1])
    if received < len(starts) * bytes_each:
        raise Failed(f"only {received // bytes_each} of {len(starts)} replies had a body")
    # Up to the last reply, so that a slow server loses nothing to the request that was cut off.
    seconds = ((starts + micros).max() - starts.min()) / 1e6
    p50, p99 = np.percentile(micros / 1000, [50, 99]).tolist()
    return Load(len(starts), float(len(starts) / seconds), p50, p99)


def wrk(server: Started, call: Call, connections: int, seconds: float) -> Load:
    script, first_id = Path(__file__).with_name("varied.lua"), time.time_ns() // 1000
    command = ["taskset", "-c", str(LOAD_CORE), "wrk", "-t1", f"-c{connections}", f"-s{script}"]
    command += [f"-d{seconds + 60:.0f}s", "--timeout=60s", call.url(server), "--", str(first_id)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        time.sleep(seconds)
        process.send_signal(signal.SIGINT)  # Its own timer counts whole seconds only.
        summary = process.communicate()[0]
    if process.returncode:
        raise Failed(f"wrk ended with status {process.returncode}")
    requests, failed, micros, p50, p99 = map(int, summary.splitlines()[-1].split())
    if failed:
        raise Failed(f"{failed} requests failed under load")
    return Load(requests, requests / micros * 1e6, p50 / 1000, p99 / 1000)


@dataclass(frozen=True)
class Workload:
    call: Call
    expected: np.ndarray
    reply_bytes: int
    connections: int

    def run(self, server: Started, seconds: float) -> Load:
        if self.call.varies:
            return wrk(server, self.call, self.connections, seconds)
        return h2load(server, self.call, self.reply_bytes, self.connections, seconds)


def warm_up(
    server: Started, variants: list[Call], expected: np.ndarray, connections: int
) -> tuple[Workload, float]:
    """Tries every variant of a model. Returns the fastest, and the least time to measure it for."""
    trials = []
    for call in variants:
        workload = Workload(call, expected, check(server, call, expected).body_bytes, connections)
        trials.append((workload.run(server, WARM_UP_SECONDS).per_second, workload))
        check(server, call, expected)  # also waits out the requests that the load left behind
    rate, workload = max(trials, key=lambda trial: trial[0])
    # A very slow server gets longer, so that its rate rests on more than a few replies.
    return workload, ENOUGH_REPLIES / max(rate, 4)


def measure(server: Started, workload: Workload, seconds: float) -> dict[str, float | str]:
    """Between two checks of the answer."""
    call, expected = workload.call, workload.expected
    check(server, call, expected)
    attempts = []
    for _ in range(MOST_ATTEMPTS):
        cpu, stolen = server.cpu_seconds(), psutil.cpu_times().steal
        own = sum(os.times()[2:4])
        load = workload.run(server, seconds)
        own = sum(os.times()[2:4]) - own
        stolen = (psutil.cpu_times().steal - stolen) / seconds
        attempts.append((stolen, load, server.cpu_seconds() - cpu, own))
        check(server, call, expected)
        if stolen <= QUIET_HOST:
            break
    stolen, load, cpu, own = min(attempts, key=lambda attempt: attempt[0])
    if not load.requests:
        raise Failed(f"no reply in {seconds} s")
    return vars(load) | {
        "model": call.model,
        "stolen": stolen,
        "cpu_us": cpu / load.requests * 1e6,
        "client_cpu_us": own / load.requests * 1e6,
    }
