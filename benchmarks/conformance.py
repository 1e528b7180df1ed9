"""Runs the conformance runner on each server, and prints the counts as Markdown."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from servers import command_for, free_ports, is_ready

from kserve_v2_conformance import Options, Report, run
from kserve_v2_conformance.reference_models import write_models
from kserve_v2_conformance.registry import MUST, SHOULD
from kserve_v2_conformance.reports.files import as_markdown
from kserve_v2_conformance.results import FAILED, PASSED, SKIPPED

HERE = Path(__file__).parent
LAYOUTS = {
    "kserve-v2": "kserve-v2",
    "triton": "triton",
    "mlserver": "mlserver",
    "kserve": "mlserver",  # kserve_echo.py reads the names and shapes from it
}
_MODEL_CONTROL = ["--model-control-mode=explicit", "--load-model=*"]
EXTENSION_FLAGS = {"kserve-v2": [*_MODEL_CONTROL, "--allow-client-shm"], "triton": _MODEL_CONTROL}
COLUMNS = [(level, outcome) for level in (MUST, SHOULD) for outcome in (PASSED, FAILED, SKIPPED)]


def prepare(server: str, peers: Path, models: Path, ports: list[int]) -> list[str | Path]:
    """Writes any settings that the server needs, and returns its command."""
    http, grpc, metrics = ports
    if server == "mlserver":
        settings = {"http_port": http, "grpc_port": grpc, "metrics_port": metrics}
        (models / "settings.json").write_text(json.dumps(settings | {"host": "127.0.0.1"}))
        return [peers / "mlserver/bin/mlserver", "start", models]
    if server == "kserve":
        flags = [f"--http_port={http}", f"--grpc_port={grpc}"]
        return [peers / "kserve/bin/python", HERE.resolve() / "kserve_echo.py", models, *flags]
    return [*command_for(server, peers, models, ports), *EXTENSION_FLAGS[server]]


@contextmanager
def serving_references(server: str, peers: Path) -> Iterator[Options]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        models, ports = Path(scratch, "models"), free_ports(3)
        names = write_models(models, LAYOUTS[server])
        process = subprocess.Popen(
            prepare(server, peers.resolve(), models, ports),
            cwd=scratch,
            env=os.environ | {"OTEL_SDK_DISABLED": "true", "AWS_EC2_METADATA_DISABLED": "true"},
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + 180
            while not all(is_ready(ports[0], name) for name in names):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{server} did not start:\n{log.read()}")
                time.sleep(0.2)
            yield Options(
                http=f"http://127.0.0.1:{ports[0]}",
                grpc=f"127.0.0.1:{ports[1]}",
                wait=30,
                allow_changes=True,
            )
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()


def row(report: Report) -> str:
    counts = [str(report.counts(level)[outcome]) for level, outcome in COLUMNS]
    return f"| {report.server['name']} {report.server['version']} | {' | '.join(counts)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/kserve-v2/peers")
    parser.add_argument("--server", action="append", choices=LAYOUTS, help="all by default")
    parser.add_argument("--reports", type=Path, help="a folder for each server's full report")
    options = parser.parse_args()
    subprocess.run([HERE / "install-peers", options.peers], check=True)
    print(f"| Server | {' | '.join(map(' '.join, COLUMNS))} |\n|---|{'--:|' * len(COLUMNS)}")
    for server in options.server or LAYOUTS:
        with serving_references(server, options.peers) as address:
            report = run(address)
        if options.reports:
            options.reports.mkdir(parents=True, exist_ok=True)
            (options.reports / f"{server}.md").write_text(as_markdown(report))
        if report.aborted:
            sys.exit(f"The run on {server} ended early: {report.aborted}")
        print(row(report), flush=True)


if __name__ == "__main__":
    main()
