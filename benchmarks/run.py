"""Measures kserve-v2 beside Triton, in turns, and prints the medians as Markdown."""

import argparse
import json
import os
import statistics
import subprocess
import urllib.request
from pathlib import Path

from load import h2load
from servers import LOAD_CORE, started

SERVERS = ("kserve-v2", "triton")
VALUES = [0.5, 1.5, 2.5, 3.5]
BODY = json.dumps(
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": VALUES}]}
).encode()


def check_answer(url: str) -> None:
    with urllib.request.urlopen(url, BODY, timeout=30) as reply:
        if (data := json.load(reply)["outputs"][0]["data"]) != VALUES:
            raise SystemExit(f"{url} gave a wrong answer: {data}")


def measure(server: str, peers: Path, seconds: int) -> dict[str, float]:
    with started(server, "small", peers) as running:
        url = f"http://127.0.0.1:{running.http_port}/v2/models/small/infer"
        check_answer(url)
        h2load(url, BODY, 32, 1)
        cpu = running.cpu_seconds()
        load = h2load(url, BODY, 32, seconds)
        cpu = running.cpu_seconds() - cpu
        check_answer(url)
        return {
            "Requests a second": load.per_second,
            "p50, ms": load.p50_ms,
            "p99, ms": load.p99_ms,
            "CPU a request, µs": cpu / load.requests * 1e6,
            "Time to ready, s": running.seconds_to_ready,
            "Memory after the load (PSS), MB": running.megabytes(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/kserve-v2/peers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=5)
    options = parser.parse_args()
    subprocess.run([Path(__file__).with_name("install-peers"), options.peers], check=True)
    os.sched_setaffinity(0, {LOAD_CORE})
    rounds = [
        {server: measure(server, options.peers, options.seconds) for server in SERVERS}
        for _ in range(options.rounds)
    ]
    print(f"| | {' | '.join(SERVERS)} | Ratio |\n|---|--:|--:|--:|")
    for figure in rounds[0][SERVERS[0]]:
        ours, theirs = (statistics.median(r[server][figure] for r in rounds) for server in SERVERS)
        digits = 0 if ours > 20 else 2
        print(f"| {figure} | {ours:,.{digits}f} | {theirs:,.{digits}f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
