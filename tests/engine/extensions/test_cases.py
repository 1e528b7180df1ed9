import subprocess
import sys

from harness import ROOT, serve

CASES = ROOT / "tests/cases"


def test_every_recorded_case_passes():
    cases = CASES / "rest.jsonl"
    with serve(CASES / "models", "--model-control-mode=explicit", "--load-model=*") as server:
        command = [sys.executable, CASES / "replay.py", server.http, cases]
        replay = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert replay.stdout == f"{len(cases.read_text().splitlines())} passed, 0 failed\n"
