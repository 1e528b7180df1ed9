"""Closed-loop throughput of every server, side by side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import psutil
from calls import Call, Failed, encode, send
from deployments import Deployment
from load import Workload, measure, warm_up
from models.functions import FUNCTIONS, IMAGE
from options import BASELINE, OURS, PEERS, SERVERS, Options, progress
from servers import Started
from tables import Record, distinct, matching, median, table
from turns import Turns


@dataclass(frozen=True)
class Row:
    title: str
    model: str
    wire: str
    connections: int
    layout: str = "python"


@dataclass(frozen=True)
class Job:
    """What a server does for a row. Rows that ask the same of it share one measurement a round."""

    deployment: Deployment
    wire: str
    connections: int


MAIN = {
    "small-json": Row("4 floats, JSON, 32 connections", "small", "json", 32),
    "small-varied": Row(
        "4 floats, JSON, all different, 32 connections", "small", "json-varied", 32
    ),
    "small-v1": Row("4 floats, v1 :predict, 32 connections", "small", "v1", 32),
    "small-json-1": Row("4 floats, JSON, 1 connection", "small", "json", 1),
    "small-grpc": Row("4 floats, gRPC, 32 connections", "small", "grpc", 32),
    "small-grpc-1": Row("4 floats, gRPC, 1 connection", "small", "grpc", 1),
    "large-json": Row("150,528 floats in, JSON, 4 connections", "large", "json", 4),
    "large-binary": Row("150,528 floats in, binary HTTP, 4 connections", "large", "binary", 4),
    "large-grpc": Row("150,528 floats in, gRPC raw, 4 connections", "large", "grpc", 4),
    "forest": Row("Random forest, JSON, 32 connections", "forest", "json", 32),
    "joblib": Row("The forest as model.joblib, 32 connections", "forest", "json", 32, "joblib"),
    "joblib-1": Row("The forest as model.joblib, 1 connection", "forest", "json", 1, "joblib"),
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
    "layout-json": Row(
        "Triton's model, 4 floats, JSON, 32 connections", "small", "json", 32, "triton"
    ),
    "layout-grpc": Row(
        "Triton's model, 4 floats, gRPC, 32 connections", "small", "grpc", 32, "triton"
    ),
    "layout-forest": Row(
        "Triton's model, forest, JSON, 32 connections", "forest", "json", 32, "triton"
    ),
}
SCRIPT = {
    "script-v1": Row("4 floats, v1 :predict, 32 connections", "small", "v1", 32, "script"),
    "script-json": Row("4 floats, JSON, 32 connections", "small", "json", 32, "script"),
    "script-json-1": Row("4 floats, JSON, 1 connection", "small", "json", 1, "script"),
    "script-grpc": Row("4 floats, gRPC, 32 connections", "small", "grpc", 32, "script"),
    "script-large": Row("150,528 floats in, gRPC raw, 4 connections", "large", "grpc", 4, "script"),
}
ROWS = MAIN | INPUTS | OUTPUTS | TRITON_LAYOUT | SCRIPT
_ONLY_PEER = {"triton": "triton", "script": "kserve"}  # that can run a layout
MOST_CRASHES = 2
DETAILS = {
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "cpu_us": "CPU a request, µs",
    "client_cpu_us": "The client's, µs",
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
def call_for(name: str, model: str, wire: str, output: str = "") -> Call:
    return encode(name, {"x": sample(model)[0]}, wire, output)


def run(names: list[str], options: Options) -> Iterator[Record]:
    for model in dict.fromkeys(ROWS[name].model for name in names):
        jobs = {
            (name, server): _job(ROWS[name], server)
            for name, server in product(names, options.servers)
            if ROWS[name].model == model
            and (server not in PEERS or _ONLY_PEER.get(ROWS[name].layout, server) == server)
        }
        with Turns(options) as turns:
            yield from _rounds(turns, jobs, options)


def _job(row: Row, server: str) -> Job:
    if server not in PEERS:
        return Job(Deployment(server, row.model, row.layout), row.wire, row.connections)
    wire = "json" if row.wire == "v1" and server != "kserve" else row.wire  # They have no v1.
    batching = server != "triton" or row.connections > 1
    return Job(Deployment(server, row.model, batching=batching), wire, row.connections)


def _rounds(turns: Turns, jobs: dict[tuple[str, str], Job], options: Options) -> Iterator[Record]:
    # Server by server, so that ours is alone when its memory is read: see _prepare.
    in_order = sorted(jobs.values(), key=lambda job: list(SERVERS).index(job.deployment.server))
    prepared = {
        job: _attempt(turns, job, partial(_prepare, job)) for job in dict.fromkeys(in_order)
    }
    for turn in range(options.rounds):
        measured: dict[Job, Record] = {}
        for (name, server), job in jobs.items():
            if job not in measured:
                figures = measured[job] = dict(prepared[job])
                workload: Workload | None = figures.pop("workload", None)
                if workload:
                    seconds = max(options.seconds, figures.pop("least_seconds"))
                    step = partial(measure, workload=workload, seconds=seconds)
                    figures |= _attempt(turns, job, step)
            yield {"row": name, "server": server, "round": turn} | measured[job]


def _attempt(turns: Turns, job: Job, step: Callable[[Started], Record]) -> Record:
    server = job.deployment.server
    for _ in range(MOST_CRASHES + 1):
        with turns.take(job.deployment) as running:
            try:
                figures = step(running)
            except (Failed, psutil.NoSuchProcess) as error:
                figures = {"error": str(error)}
        # Triton now and then dies when h2load hangs up on its gRPC calls.
        if server not in PEERS or not running.has_crashed():
            break
        progress(f"{SERVERS[server]} crashed, and starts again")
        turns.forget(job.deployment)
    return figures


def _prepare(job: Job, running: Started) -> Record:
    server, model, layout = job.deployment.server, job.deployment.model, job.deployment.layout
    names = running.models if job.connections > 1 else running.models[:1]
    output = "predict_proba" if layout == "joblib" else ""
    variants = [call_for(name, model, job.wire, output) for name in names]
    try:
        send(running, variants[0])
    except Failed as error:
        return {"unsupported" if server in PEERS else "error": str(error)}
    workload, seconds = warm_up(running, variants, sample(model)[1], job.connections)
    figures = {"workload": workload, "least_seconds": seconds, "ready_s": running.seconds_to_ready}
    # A second kserve-v2 splits its libraries' pages with the first, and would look too small.
    if server in PEERS or (server == OURS and layout == "python"):
        figures["memory_mb"] = running.megabytes()
    return figures


def _ratio(ours: float | None, others: list[float | None]) -> float | None:
    best = max(filter(None, others), default=0)
    return ours / best if ours and best else None


def report(records: list[Record]) -> str:
    servers = [each["server"] for each in distinct(records, "server")]
    rivals = {"Ratio to the best peer": [each for each in servers if each in PEERS]}
    if BASELINE in servers:
        rivals["Ratio to the baseline"] = [BASELINE]
    rates, details = [], []
    for name in [name for name in ROWS if matching(records, row=name)]:
        own, title = matching(records, row=name), ROWS[name].title
        rate = {server: median(own, "per_second", server=server) for server in servers}
        failed = {each["server"] for each in own if "error" in each}
        ratios = [
            _ratio(rate.get(OURS), [rate[s] for s in group]) if not failed & {*group} else None
            for group in rivals.values()
        ]
        rates.append([title, *("failed" if s in failed else rate[s] for s in servers), *ratios])
        details += [
            [title, SERVERS[server], *(median(own, each, server=server) for each in DETAILS)]
            for server in servers
            if rate[server]
        ]
    head = ["Requests a second", *(SERVERS[each] for each in servers), *rivals]
    return f"{table(head, rates)}\n\n{table(['Workload', 'Server', *DETAILS.values()], details, 2)}"
