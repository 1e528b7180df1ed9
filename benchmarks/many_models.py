"""A thousand scikit-learn models, and ten times as many: the start, first calls and memory."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
from calls import Failed
from many_folders import Caller, serving_many
from options import OURS, SERVERS, Options
from servers import Started
from tables import Record, distinct, median, table

COUNT, AT_START, ROOM = 1000, 30, 100
ROWS = ("at-start", "first-call", "zipf", "ten-times")
# Each of their loads takes far longer, and each of Triton's far more memory.
PEER_LOADS = {"triton": 4, "mlserver": 6}
ZIPF_EXPONENT = 1.1
CALLERS = 4
STEADY_CALLS_A_SECOND, PROBES_A_SECOND = 20, 100


def run(names: list[str], options: Options) -> Iterator[Record]:
    """Each figure is measured once, whatever the number of rounds."""
    for server in [each for each in options.servers if each in (OURS, *PEER_LOADS)]:
        if "at-start" in names:
            yield _recorded(server, AT_START, _at_start(server, options))
        if wanted := {"first-call", "zipf"} & set(names):
            yield _recorded(server, COUNT, _many(server, COUNT, "zipf" in wanted, options))
        if server == OURS and "ten-times" in names:
            yield _recorded(server, 10 * COUNT, _many(server, 10 * COUNT, True, options))


def _recorded(server: str, count: int, parts: Iterator[Record]) -> Record:
    record: Record = {"server": server, "models": count}
    try:
        for part in parts:
            record |= part
    except Failed as error:
        record["error"] = str(error)
    return record


def _at_start(server: str, options: Options) -> Iterator[Record]:
    with serving_many(server, AT_START, options, lazily=False) as running:
        caller = Caller(running)
        for number in range(AT_START):
            caller.milliseconds(number)
        yield {"all_ready_s": running.seconds_to_ready, "all_mb": running.megabytes()}


def _many(server: str, count: int, with_zipf: bool, options: Options) -> Iterator[Record]:
    loads = min(PEER_LOADS.get(server, ROOM), ROOM)
    with serving_many(server, count, options, lazily=True) as running:
        caller = Caller(running)
        caller.milliseconds(0, server != OURS)
        with_one = running.megabytes()
        times = [caller.milliseconds(number, server != OURS) for number in range(1, loads)]
        yield {
            "ready_s": running.seconds_to_ready,
            "first_call_ms": statistics.median(times),
            "each_mb": (running.megabytes() - with_one) / (loads - 1),
        }
        room = _workers_bytes(running)
    if with_zipf and server == OURS:
        flag = f"--max-model-memory-bytes={room}"
        with serving_many(server, count, options, flag, lazily=True) as running:
            yield {"bound_mb": room / 1e6}
            yield from _zipf(running, count, options.seconds)
            yield {"evictions": running.counter("kserve_v2_model_evictions_total")}
    elif with_zipf and server == "mlserver":  # It evicts nothing, but all its models fit.
        with serving_many(server, count, options, lazily=False) as running:
            yield {"all_ready_s": running.seconds_to_ready}
            yield from _zipf(running, count, options.seconds)
            yield {"peak_mb": running.megabytes()}


def _zipf(running: Started, count: int, seconds: float) -> Iterator[Record]:
    weights = np.arange(1, count + 1) ** -ZIPF_EXPONENT
    draws = itertools.cycle(
        np.random.default_rng(0).choice(count, 50_000, p=weights / sum(weights))
    )

    def probe(length: float) -> float:
        times = _calls(running, lambda: 0, length, PROBES_A_SECOND)
        return float(np.percentile(times, 99))

    Caller(running).milliseconds(0)
    yield {"p99_alone_ms": probe(2.5 * seconds)}
    caller = Caller(running)
    for number in reversed(range(ROOM)):
        caller.milliseconds(number)
    with ThreadPoolExecutor(CALLERS) as threads:
        # Reading memory would disturb the times, so they are taken apart.
        flood = [
            threads.submit(_calls, running, draws.__next__, 4 * seconds, None)
            for _ in range(CALLERS)
        ]
        peak = 0
        while not all(each.done() for each in flood):
            peak = max(peak, _workers_bytes(running))
            time.sleep(0.1)
        calls = sum(len(each.result()) for each in flood)
        yield {"peak_mb": peak / 1e6, "per_second": calls / (4 * seconds)}
        steady = threads.submit(_calls, running, draws.__next__, 4 * seconds, STEADY_CALLS_A_SECOND)
        yield {"p99_ms": probe(4 * seconds), "checked": calls + len(steady.result())}


def _calls(
    running: Started, draw: Callable[[], int], seconds: float, rate: float | None
) -> list[float]:
    """With no rate, each call follows the last at once."""
    caller, began, times = Caller(running), time.monotonic(), []
    while (elapsed := time.monotonic() - began) < seconds:
        if rate:
            time.sleep(max(len(times) / rate - elapsed, 0))
        times.append(caller.milliseconds(draw()))
    return times


def _workers_bytes(running: Started) -> int:
    total = 0
    for each in running.family()[1:]:
        with suppress(psutil.NoSuchProcess):
            total += each.memory_full_info().pss
    return total


_TABLES = {
    "A peer's first call is a load call and then the call. MLServer runs with no workers.": [
        ("Ready with none loaded, s", "ready_s", "Under 3"),
        ("A first call, median, ms", "first_call_ms", "Under 100"),
        ("Each further model, MB", "each_mb", "At most 10"),
    ],
    "Zipf-like calls. We have room for {room} models; MLServer loads all, and Triton cannot.": [
        ("Answers checked, with no error", "checked", ""),
        (f"Calls a second from {CALLERS} callers", "per_second", ""),
        ("Evictions", "evictions", ""),
        ("The bound on the workers, MB", "bound_mb", ""),
        ("Most memory seen, MB", "peak_mb", "Within the bound"),
        ("p99 of a loaded model alone, ms", "p99_alone_ms", ""),
        (f"The same beside {STEADY_CALLS_A_SECOND} calls a second, ms", "p99_ms", "At most twice"),
    ],
    "Every model loaded at the start.": [
        ("Ready, s", "all_ready_s", "Under 5 for 30"),
        ("Memory, MB", "all_mb", "Under 500 for 30"),
    ],
}


def report(records: list[Record]) -> str:
    parts = []
    for caption, figures in _TABLES.items():
        measured = [each for each in records if any(key in each for _, key, _ in figures)]
        if columns := distinct(measured, "server", "models"):
            head = [f"{SERVERS[each['server']]}, {each['models']:,}" for each in columns]
            rows = [
                [title, target, *(median(measured, key, **each) for each in columns)]
                for title, key, target in figures
            ]
            parts += [caption.format(room=ROOM), table(["Models", "Target", *head], rows, left=2)]
    return "\n\n".join(parts)
