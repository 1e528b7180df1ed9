"""A table as CSV beside the same table as JSON records, sent to /predictions one at a time."""

import json
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
from calls import JSON, Call, Failed, check
from deployments import MODELS, serving_ours
from options import PEERS, SERVERS, Options
from servers import Started
from tables import Record, distinct, median, table

ROWS = {f"table-{count}": count for count in (10, 1000, 50_000)}
FORMATS = {"json": "JSON records, ms", "csv": "CSV, ms", "commas": "CSV with decimal commas, ms"}


def calls_of(count: int) -> tuple[dict[str, Call], np.ndarray]:
    """The table in each format, and the answer. One area in twenty is missing."""
    random = np.random.default_rng(0)
    columns = {
        "id": list(range(count)),
        "town": random.choice(["Leeds", "Bath", "St Albans"], count).tolist(),
        "rooms": random.integers(1, 9, count).tolist(),
        "area": random.uniform(20, 300, count).round(1).tolist(),
        "price": random.uniform(5e4, 9e5, count).round(2).tolist(),
    }
    columns["area"][1::20] = [None] * len(columns["area"][1::20])
    rows = list(zip(*columns.values(), strict=True))
    text = "".join(
        ",".join("" if cell is None else str(cell) for cell in row) + "\n"
        for row in [columns, *rows]
    )
    as_csv = {"Content-Type": "text/csv"}
    bodies = {
        "json": (json.dumps([dict(zip(columns, row, strict=True)) for row in rows]), JSON),
        "csv": (text, as_csv),
        "commas": (text.replace(",", ";").replace(".", ","), as_csv),
    }
    letters = sum(map(len, columns.pop("town")))
    expected = np.array([letters, *(sum(filter(None, each)) for each in columns.values())])
    return {
        name: Call("table", body.encode(), headers, route="/predictions/{}")
        for name, (body, headers) in bodies.items()
    }, expected


def run(names: list[str], options: Options) -> Iterator[Record]:
    with ExitStack() as stack:
        servers = {
            server: stack.enter_context(serving_ours(_write, options, server))
            for server in options.servers
            if server not in PEERS
        }
        for name in names:
            calls, expected = calls_of(ROWS[name])
            for turn, server, form in product(range(options.rounds), servers, FORMATS):
                try:
                    figures = _measure(servers[server], calls[form], expected, options.seconds / 4)
                except Failed as error:
                    figures = {"error": str(error)}
                yield {"row": name, "server": server, "format": form, "round": turn} | figures


def _measure(running: Started, call: Call, expected: np.ndarray, seconds: float) -> Record:
    end, times = time.monotonic() + seconds, []
    while not times or time.monotonic() < end:
        times.append(check(running, call, expected).seconds * 1000)
    return {"ms": statistics.median(times)}


def _write(root: Path) -> list[str]:
    shutil.copytree(MODELS / "kserve-v2/table", root / "table")
    return ["table"]


def report(records: list[Record]) -> str:
    rows = []
    for group in distinct(records, "row", "server"):
        ms = {form: median(records, "ms", format=form, **group) for form in FORMATS}
        ratio = ms["csv"] / ms["json"] if ms["csv"] and ms["json"] else None
        rows.append([f"{ROWS[group['row']]:,}", SERVERS[group["server"]], *ms.values(), ratio])
    return table(["Rows of 5 columns", "Server", *FORMATS.values(), "CSV over JSON"], rows, 2)
