"""What the command line chose."""

import sys
from dataclasses import dataclass
from pathlib import Path

OURS = "kserve-v2"
SERVERS = {OURS: "kserve-v2", "triton": "Triton", "mlserver": "MLServer", "kserve": "KServe"}


@dataclass(frozen=True)
class Options:
    peers: Path
    servers: list[str]
    rounds: int
    seconds: float
    flags: list[str]  # for our server


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
