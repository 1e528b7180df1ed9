"""What the command line chose."""

import sys
from dataclasses import dataclass
from pathlib import Path

OURS, BASELINE = "kserve-v2", "baseline"
PEERS = {"triton": "Triton", "mlserver": "MLServer", "kserve": "KServe"}
SERVERS = {OURS: "kserve-v2", BASELINE: "Baseline"} | PEERS


@dataclass(frozen=True)
class Options:
    peers: Path
    servers: list[str]
    rounds: int
    seconds: float
    flags: list[str]  # for our server
    baseline: Path | None = None  # the Python of another install of kserve-v2


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
