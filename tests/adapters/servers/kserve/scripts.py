"""Puts a KServe script where it runs on the real package, in that package's environment."""

import shutil
from pathlib import Path

from harness import tool

KSERVE_SIDE = Path(__file__).parent / "kserve_side"


def place(script, folder, toml="", name=None):
    folder.mkdir(exist_ok=True)
    environment = Path(tool("kserve-python")).parents[1]
    (folder / "model.toml").write_text(f'environment = "{environment}"\n{toml}')
    return shutil.copyfile(KSERVE_SIDE / script, folder / (name or script))
