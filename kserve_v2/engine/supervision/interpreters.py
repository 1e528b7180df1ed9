"""What a Python is started with, so that its packages never mix with the server's."""

import os
import re
import site
from collections.abc import Mapping
from pathlib import Path

_SECRET = re.compile("KSERVE_V2_(API_KEY|CONTROL_KEY|TLS_KEY)")
_OF_AN_ENVIRONMENT = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")


def variables_for(python: Path | None, given: Mapping[str, str] = os.environ) -> dict[str, str]:
    """None is the server's own Python. Another gets what activating its environment would set."""
    variables = {name: value for name, value in given.items() if not _SECRET.match(name)}
    if python is None:
        return variables
    prefix = python.parent.parent
    return {name: value for name, value in variables.items() if name not in _OF_AN_ENVIRONMENT} | {
        "CONDA_PREFIX" if (prefix / "conda-meta").is_dir() else "VIRTUAL_ENV": str(prefix),
        "PATH": os.pathsep.join([str(python.parent), given.get("PATH", os.defpath)]),
        "PYTHONNOUSERSITE": "1",
    }


def last_installs(python: Path | None) -> tuple[int, ...]:
    """It changes when a package is installed or removed."""
    if python is None:
        folders = list(map(Path, [*site.getsitepackages(), site.getusersitepackages()]))
    else:
        folders = sorted(python.parent.parent.glob("lib/python3*/site-packages"))
    return tuple(each.stat().st_mtime_ns for each in folders if each.is_dir())
