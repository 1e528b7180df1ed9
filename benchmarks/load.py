"""Runs h2load on the other core."""

import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from servers import LOAD_CORE


@dataclass
class Load:
    requests: int
    per_second: float
    p50_ms: float
    p99_ms: float


def h2load(url: str, body: bytes, connections: int, seconds: int) -> Load:
    """Any reply but a 200 ends the benchmark, so errors never count as throughput."""
    with tempfile.TemporaryDirectory() as scratch:
        data, log = Path(scratch, "body"), Path(scratch, "log")
        data.write_bytes(body)
        flags = ["--h1", f"-c{connections}", f"-D{seconds}", f"-d{data}", f"--log-file={log}"]
        subprocess.run(
            ["taskset", "-c", str(LOAD_CORE), "h2load", *flags, url],
            check=True,
            stdout=subprocess.DEVNULL,
            timeout=seconds + 60,
        )
        replies = [line.split() for line in log.read_text().splitlines()]
    if (statuses := {status for _, status, _ in replies}) != {"200"}:
        raise SystemExit(f"{url} answered with the statuses {sorted(statuses)}")
    cuts = statistics.quantiles((int(micros) / 1000 for *_, micros in replies), n=100)
    return Load(len(replies), len(replies) / seconds, cuts[49], cuts[98])
