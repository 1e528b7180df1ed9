"""What was released keeps working: public_surface/facts.txt pins it, one fact a line.

To pin what is newly public, run `PYTHONPATH=tests python -m public_surface`. It only adds lines.
What cannot be listed from the outside needs a line by hand, which is then checked by a real call:
a route that OpenAPI omits, a flag that --help omits, or a gRPC method that reflection omits.
"""

import os
import subprocess
import sys

import pytest

from harness import ROOT
from public_surface import pinned


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    # The commands set signal handlers and logging, so they get a process of their own.
    file = tmp_path_factory.mktemp("surface") / "observed.txt"
    command = [sys.executable, "-m", "public_surface", "--observe", file]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, check=True)
    return set(file.read_text().splitlines())


def test_nothing_released_is_gone_or_changed(observed):
    if gone := sorted(set(pinned()) - observed):
        advice = "These were released, and no longer hold. Make them hold again:"
        pytest.fail("\n  ".join([advice, *gone]), pytrace=False)


def test_everything_public_is_pinned(observed):
    if new := sorted(observed - set(pinned())):
        advice = (
            "These are public but not pinned. Make them private, or pin them with "
            "`PYTHONPATH=tests python -m public_surface`:"
        )
        pytest.fail("\n  ".join([advice, *new]), pytrace=False)
