"""Closed-loop throughput of every server, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from calls import Call, Failed, encode, send
from deployments import OURS_AS_TRITON, serving
from load import measure
from models.functions import FUNCTIONS, IMAGE
from options import OURS, SERVERS, Options, progress
from servers import Started
from tables import Record, distinct, matching, median, table


@dataclass(frozen=True)
class Row:
    title: str
    model: str
    wire: str
    connections: int
    triton_layout: bool = False


MAIN = {
    "small-json": Row("4 floats, JSON, 32 connections", "small", "json", 32),
    "small-json-1": Row("4 floats, JSON, 1 connection", "small", "json", 1),
    "small-grpc": Row("4 floats, gRPC, 32 connections", "small", "grpc", 32),
    "large-json": Row("150,528 floats in, JSON, 4 connections", "large", "json", 4),
    "large-binary": Row("150,528 floats in, binary HTTP, 4 connections", "large", "binary", 4),
    "large-grpc": Row("150,528 floats in, gRPC raw, 4 connections", "large", "grpc", 4),
    "forest": Row("Random forest, JSON, 32 connections", "forest", "json", 32),
}
INPUTS = {
    "typed-grpc": Row("150,528 floats in, gRPC typed, 4 connections", "large", "grpc-typed", 4),
    "strings-json": Row("10,000 strings in, JSON, 4 connections", "strings", "json", 4),
    "strings-grpc": Row("10,000 strings in, gRPC raw, 4 connections", "strings", "grpc", 4),
}
OUTPUTS = {
    "output-json": Row("150,528 floats out, JSON, 4 connections", "image", "json", 4),
    "output-binary": Row("150,528 floats out, binary HTTP, 4 connections", "image", "binary", 4),
    "output-grpc": Row("150,528 floats out, gRPC raw, 4 connections", "image", "grpc", 4),
}
TRITON_LAYOUT = {
    "layout-json": Row("Triton's model, 4 floats, JSON, 32 connections", "small", "json", 32, True),
    "layout-grpc": Row("Triton's model, 4 floats, gRPC, 32 connections", "small", "grpc", 32, True),
    "layout-forest": Row(
        "Triton's model, forest, JSON, 32 connections", "forest", "json", 32, True
    ),
}
ROWS = MAIN | INPUTS | OUTPUTS | TRITON_LAYOUT
MOST_CRASHES = 2
DETAILS = {
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "cpu_us": "CPU a request, µs",
    "memory_mb": "Memory, MB",
    "ready_s": "Time to ready, s",
}


@cache
def sample(model: str) -> tuple[np.ndarray, np.ndarray]:
    """An input, and the right answer to it."""
    function, random = FUNCTIONS[model], np.random.default_rng(0)
    if function.datatype == "BYTES":
        x = np.array([[f"item-{n}" for n in random.integers(100_000, size=10_000)]], object)
    else:
        width = IMAGE if function.width_in == -1 else function.width_in
        x = random.standard_normal((1, width), np.float32)
    return x, function.load()(x)


@cache
def call_for(name: str, model: str, wire: str) -> Call:
    return encode(name, {"x": sample(model)[0]}, wire)


def run(names: list[str], options: Options) -> Iterator[Record]:
    setups: dict[tuple[str, bool], list[str]] = {}
    for name in names:
        setups.setdefault((ROWS[name].model, ROWS[name].triton_layout), []).append(name)
    for turn, ((model, triton_layout), rows) in product(range(options.rounds), setups.items()):
        for server in options.servers:
            if triton_layout and server not in (OURS, "triton"):
                continue
            command = OURS_AS_TRITON if triton_layout and server == OURS else server
            for batching, group in _starts(server, rows).items():
                crashes = 0
                while group:
                    with serving(command, model, options, batching) as running:
                        while group:
                            figures = _measure(running, server, ROWS[group[0]], options.seconds)
                            # Triton now and then dies when h2load hangs up on its gRPC calls.
                            if server != OURS and running.has_crashed() and crashes < MOST_CRASHES:
                                progress(f"{SERVERS[server]} crashed, and starts again")
                                crashes += 1
                                break
                            yield {"row": group.pop(0), "server": server, "round": turn} | figures


def _starts(server: str, rows: list[str]) -> dict[bool, list[str]]:
    """Triton starts a second time for a lone caller, without its batcher."""
    starts: dict[bool, list[str]] = {}
    for name in rows:
        starts.setdefault(server != "triton" or ROWS[name].connections > 1, []).append(name)
    return starts


def _measure(running: Started, server: str, row: Row, seconds: float) -> Record:
    names = running.models if row.connections > 1 else running.models[:1]
    variants = [call_for(name, row.model, row.wire) for name in names]
    try:
        send(running, variants[0])
    except Failed as error:
        return {"error" if server == OURS else "unsupported": str(error)}
    try:
        return measure(running, variants, sample(row.model)[1], row.connections, seconds)
    except Failed as error:
        return {"error": str(error)}


def report(records: list[Record]) -> str:
    servers = [each["server"] for each in distinct(records, "server")]
    rates, details = [], []
    for name in [name for name in ROWS if matching(records, row=name)]:
        own, title = matching(records, row=name), ROWS[name].title
        rate = {server: median(own, "per_second", server=server) for server in servers}
        failed = {each["server"] for each in own if "error" in each}
        best = max((rate[each] or 0 for each in servers if each != OURS), default=0)
        ratio = rate[OURS] / best if rate.get(OURS) and best and not failed else None
        rates.append([title, *("failed" if s in failed else rate[s] for s in servers), ratio])
        details += [
            [title, SERVERS[server], *(median(own, each, server=server) for each in DETAILS)]
            for server in servers
            if rate[server]
        ]
    head = ["Requests a second", *(SERVERS[each] for each in servers), "Ratio to the best peer"]
    return f"{table(head, rates)}\n\n{table(['Workload', 'Server', *DETAILS.values()], details, 2)}"
