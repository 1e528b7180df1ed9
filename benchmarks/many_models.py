"""What 50 idle models cost the one that is busy, and the memory that each takes."""

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from calls import Failed
from deployments import MODELS, serving_ours, write_ours
from load import measure
from options import OURS, Options
from tables import Record, distinct, median, table
from throughput import call_for, sample

OTHERS = 50
ROWS = {"others-process": "process", "others-thread": "thread"}
ALONE = "alone"


def run(names: list[str], options: Options) -> Iterator[Record]:
    if OURS not in options.servers:
        return
    call, expected = call_for("small", "small", "json"), sample("small")[1]
    for turn, name in product(range(options.rounds), [ALONE, *names]):
        with serving_ours(partial(_write, ROWS.get(name)), options) as running:
            try:
                figures = measure(running, [call], expected, 32, options.seconds)
            except Failed as error:
                figures = {"error": str(error)}
        yield {"row": name, "round": turn} | figures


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
