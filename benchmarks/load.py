"""Runs h2load on the other core."""

import re
import struct
import subprocess
import tempfile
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


def measure(
    server: Started, variants: list[Call], expected: np.ndarray, connections: int, seconds: float
) -> dict[str, float | str]:
    """Warms up every variant of a model, and measures the fastest between two checks."""
    trials = []
    for call in variants:
        size = check(server, call, expected).body_bytes
        warm_up = h2load(server, call, size, connections, WARM_UP_SECONDS)
        check(server, call, expected)  # also waits out the requests that h2load left behind
        trials.append((warm_up.per_second, call, size))
    rate, call, size = max(trials, key=lambda trial: trial[0])
    # A very slow server gets longer, so that its rate rests on more than a few replies.
    seconds = max(seconds, ENOUGH_REPLIES / max(rate, 4))
    attempts = []
    for _ in range(MOST_ATTEMPTS):
        cpu, stolen = server.cpu_seconds(), psutil.cpu_times().steal
        load = h2load(server, call, size, connections, seconds)
        stolen = (psutil.cpu_times().steal - stolen) / seconds
        attempts.append((stolen, load, server.cpu_seconds() - cpu))
        check(server, call, expected)
        if stolen <= QUIET_HOST:
            break
    stolen, load, cpu = min(attempts, key=lambda attempt: attempt[0])
    if not load.requests:
        raise Failed(f"no reply in {seconds} s")
    return vars(load) | {
        "model": call.model,
        "stolen": stolen,
        "cpu_us": cpu / load.requests * 1e6,
        "memory_mb": server.megabytes(),
        "ready_s": server.seconds_to_ready,
    }
