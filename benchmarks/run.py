"""Measures kserve-v2 beside Triton, MLServer, KServe and Infinity, and prints Markdown."""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import csv_tables
import embeddings
import growth
import idle_models
import latency
import many_models
import throughput
from options import BASELINE, OURS, PEERS, SERVERS, Options, progress
from servers import LOAD_CORE, NO_TELEMETRY
from tables import Record, cell


@dataclass(frozen=True)
class Section:
    title: str
    rows: Collection[str]
    run: Callable[[list[str], Options], Iterator[Record]]
    report: Callable[[list[Record]], str]


_THROUGHPUT = (throughput.run, throughput.report)
SECTIONS = {
    "main": Section("Side by side", throughput.MAIN, *_THROUGHPUT),
    "inputs": Section("Typed contents and strings", throughput.INPUTS, *_THROUGHPUT),
    "outputs": Section("Large outputs", throughput.OUTPUTS, *_THROUGHPUT),
    "layout": Section("The same Triton model on both", throughput.TRITON_LAYOUT, *_THROUGHPUT),
    "script": Section("The same KServe script on both", throughput.SCRIPT, *_THROUGHPUT),
    "tables": Section("CSV beside JSON", csv_tables.ROWS, csv_tables.run, csv_tables.report),
    "embeddings": Section("Text models", embeddings.ROWS, embeddings.run, embeddings.report),
    "latency": Section("The forest under Poisson load", latency.ROWS, latency.run, latency.report),
    "growth": Section("Large requests", growth.ROWS, growth.run, growth.report),
    "idle": Section("Idle models", idle_models.ROWS, idle_models.run, idle_models.report),
    "models": Section("Many models", many_models.ROWS, many_models.run, many_models.report),
}


def parse() -> argparse.Namespace:
    listing = [f"  {name}: {' '.join(section.rows)}" for name, section in SECTIONS.items()]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["sections and their rows:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [name for key, section in SECTIONS.items() for name in (key, *section.rows)]
    add = parser.add_argument
    add("--peers", type=Path, default=Path.home() / ".cache/kserve-v2/peers", metavar="DIR")
    add("--only", action="append", choices=names, metavar="NAME", help="a section or row; repeat")
    add("--servers", default=",".join([OURS, *PEERS]), help="default: %(default)s")
    add("--baseline", type=Path, metavar="PYTHON", help="of another install of kserve-v2")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--seconds", type=float, default=2, help="of one measurement; default: %(default)s")
    add("--flags", default="", help="more flags for kserve-v2: --flags='--log-level warning'")
    add("--json", type=Path, metavar="FILE", help="where to write every measurement")
    arguments = parser.parse_args()
    if unknown := set(arguments.servers.split(",")) - {OURS, *PEERS}:
        parser.error(f"unknown servers: {', '.join(sorted(unknown))}")
    if arguments.baseline:
        # Not resolved: a virtual environment's Python is a link to the one outside it.
        arguments.baseline = arguments.baseline.absolute()
        theirs = packages_of("env", "-u", "PYTHONPATH", arguments.baseline)
        if shared := theirs & packages_of(sys.executable):
            parser.error(f"the baseline runs this checkout's {min(shared)}; install it apart")
        progress(f"The baseline runs {' and '.join(sorted(theirs))}")
    for tool, only in (("h2load", set(names)), ("wrk", {"main", "small-varied"})):
        if only.intersection(arguments.only or SECTIONS) and not shutil.which(tool):
            parser.error(f"{tool} is needed; Debian's packages are nghttp2-client and wrk")
    return arguments


def packages_of(*python: str | Path) -> set[str]:
    code = "import kserve_v2 as a, kserve_v2_adapters as b\n"
    code += "for each in a, b: print(*each.__path__)"
    return set(subprocess.check_output([*python, "-P", "-c", code], text=True).splitlines())


def describe(record: Record) -> str:
    return " ".join(f"{k}={cell(v) if isinstance(v, float) else v}" for k, v in record.items())


def main() -> None:
    arguments = parse()
    chosen = [*arguments.servers.split(","), BASELINE if arguments.baseline else None]
    options = Options(
        arguments.peers.resolve(),
        [each for each in SERVERS if each in chosen],
        arguments.rounds,
        arguments.seconds,
        shlex.split(arguments.flags),
        arguments.baseline,
    )
    if PEERS.keys() & options.servers:
        installer = Path(__file__).with_name("install-peers")
        subprocess.run([installer, options.peers], check=True, stdout=sys.stderr)
    # Paused servers would otherwise stay behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.update(NO_TELEMETRY)
    os.sched_setaffinity(0, {LOAD_CORE})
    only = set(arguments.only or SECTIONS)
    results: dict[str, list[Record]] = {}
    for name, section in SECTIONS.items():
        if not (rows := [row for row in section.rows if only & {name, row}]):
            continue
        began = time.monotonic()
        for record in section.run(rows, options):
            progress(f"[{name} {time.monotonic() - began:3.0f} s] {describe(record)}")
            results.setdefault(name, []).append(record)
            if arguments.json:  # after each, so that an interrupted run keeps what it has
                document = {"options": vars(options), "sections": results}
                arguments.json.write_text(json.dumps(document, indent=1, default=str))
        if name in results:
            print(f"## {section.title}\n\n{section.report(results[name])}\n", flush=True)
    if errors := [each for records in results.values() for each in records if "error" in each]:
        sys.exit("\n".join(["Some measurements failed:", *map(describe, errors)]))


if __name__ == "__main__":
    main()
