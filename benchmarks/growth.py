"""Time, peak memory and liveness as one request grows to 60 MB."""

import json
import statistics
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
from calls import Call, Failed, check, encode
from deployments import Deployment, serving
from memory import Gauge
from models.functions import FUNCTIONS
from options import OURS, Options
from servers import Started
from tables import Record, medians_table

WIRES = {"binary": "Binary HTTP", "grpc": "gRPC raw", "json": "JSON"}
ROWS = {f"{wire}-{size}mb": (wire, size) for wire, size in product(WIRES, (1, 10, 60))}
FIGURES = {
    "ms": "Time, ms",
    "ms_per_mb": "ms a MB",
    "peak_mb": "Peak over idle, MB",
    "peak_bodies": "Peak, in bodies",
    "probe_ms": "Longest liveness probe, ms",
}


def request_of(megabytes: float, wire: str) -> tuple[Call, np.ndarray]:
    """A call whose body is about that size, and its answer."""
    random = np.random.default_rng(0)
    as_text = json.dumps(random.standard_normal(10_000, np.float32).tolist())
    bytes_each = len(as_text) / 10_000 if wire == "json" else 4
    x = random.standard_normal((1, int(megabytes * 1e6 / bytes_each)), np.float32)
    return encode("large", {"x": x}, wire), FUNCTIONS["large"].load()(x)


def run(names: list[str], options: Options) -> Iterator[Record]:
    if OURS not in options.servers:
        return
    for name in names:
        wire, megabytes = ROWS[name]
        call, expected = request_of(megabytes, wire)
        for turn in range(options.rounds):
            # A new server each time: memory kept from one request would hide the next one's peak.
            with serving(Deployment(OURS, "large"), options) as running:
                try:
                    check(running, *request_of(0.001, wire))
                    figures = _measure(running, call, expected, repeats=max(2, 20 // megabytes))
                except Failed as error:
                    figures = {"error": str(error)}
            yield {"row": name, "round": turn} | figures


def _measure(running: Started, call: Call, expected: np.ndarray, repeats: int) -> Record:
    """Memory, probes and time each get their own requests, so none disturbs another."""

    def requests() -> list[float]:
        return [check(running, call, expected).seconds * 1000 for _ in range(repeats)]

    gauge, megabytes = Gauge(running), len(call.body) / 1e6
    idle = gauge.bytes()
    peak = (_highest(gauge.bytes, 0.0005, during=requests) - idle) / 1e6
    probe = _highest(lambda: _probe_ms(running), 0.005, during=requests)
    ms = statistics.median(requests())
    return {
        "body_mb": megabytes,
        "ms": ms,
        "ms_per_mb": ms / megabytes,
        "peak_mb": peak,
        "peak_bodies": peak / megabytes,
        "probe_ms": probe,
    }


def _highest(read: Callable[[], float], pause: float, during: Callable[[], object]) -> float:
    with ThreadPoolExecutor(1) as pool:
        work, highest = pool.submit(during), read()
        while not work.done():
            time.sleep(pause)
            highest = max(highest, read())
        work.result()
    return highest


def _probe_ms(running: Started) -> float:
    began = time.perf_counter()
    url = f"http://127.0.0.1:{running.http_port}/v2/health/live"
    urllib.request.urlopen(url, timeout=60).close()
    return (time.perf_counter() - began) * 1000


def report(records: list[Record]) -> str:
    named = [r | {"wire": WIRES[ROWS[r["row"]][0]], "size": ROWS[r["row"]][1]} for r in records]
    return medians_table(named, {"wire": "Encoding", "size": "Body, MB"}, FIGURES)
