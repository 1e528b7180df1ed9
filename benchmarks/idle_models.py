"""What 50 idle models cost the one that is busy, and the memory that each takes."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

from calls import Failed
from deployments import MODELS, serving_ours, write_ours
from load import measure, warm_up
from options import OURS, Options
from tables import Record, distinct, median, table
from throughput import call_for, sample

OTHERS = 50
ROWS = {"others-process": "process", "others-thread": "thread"}
ALONE = "alone"
TURNS_A_ROUND = 10


def run(names: list[str], options: Options) -> Iterator[Record]:
    if OURS not in options.servers:
        return
    call, expected = call_for("small", "small", "json"), sample("small")[1]
    writers = {name: partial(_write, ROWS.get(name)) for name in [ALONE, *names]}
    # One at a time, as servers that run together split the pages that they share.
    footprints = {name: _footprint(write, options) for name, write in writers.items()}
    # Together and in short turns, as the machine drifts by more than the effect.
    with ExitStack() as stack:
        servers = {n: stack.enter_context(serving_ours(w, options)) for n, w in writers.items()}
        workloads = {n: warm_up(each, [call], expected, 32)[0] for n, each in servers.items()}
        for turn, name in product(range(options.rounds * TURNS_A_ROUND), servers):
            try:
                load = measure(servers[name], workloads[name], options.seconds / 4)
                figures = {"per_second": load["per_second"]}
            except Failed as error:
                figures = {"error": str(error)}
            yield {"row": name, "round": turn} | figures | footprints[name]


def _footprint(write: Callable[[Path], list[str]], options: Options) -> Record:
    with serving_ours(write, options) as running:
        return {"memory_mb": running.megabytes(), "ready_s": running.seconds_to_ready}


def _write(isolation: str | None, root: Path) -> list[str]:
    others = [f"other-{n}" for n in range(OTHERS if isolation else 0)]
    for name in others:
        folder = shutil.copytree(MODELS / "kserve-v2/small", root / name)
        (folder / "model.toml").write_text(f'isolation = "{isolation}"\n')
    return [*write_ours(root, "small"), *others]


def report(records: list[Record]) -> str:
    def figures(name: str) -> list[float | None]:
        return [median(records, each, row=name) for each in ("per_second", "memory_mb", "ready_s")]

    rate_alone, memory_alone, _ = figures(ALONE)
    rows = []
    for name in [each["row"] for each in distinct(records, "row")]:
        rate, memory, ready = figures(name)
        title = "Alone" if name == ALONE else f"With {OTHERS} others, {ROWS[name]} isolation"
        if name != ALONE and rate and rate_alone:
            share, each = rate / rate_alone, (memory - memory_alone) / OTHERS
        else:
            share = each = ""
        rows.append([title, rate, share, memory, each, ready])
    head = ["4 floats, JSON, 32 connections", "Requests a second", "Ratio to alone", "Memory, MB"]
    return table([*head, "An extra model, MB", "Time to ready, s"], rows)
