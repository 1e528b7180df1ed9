"""Lets another user run this interpreter and this code, even from a closed home folder."""

import os
import shutil
import stat
import sys
from pathlib import Path

_NOT_NEEDED = shutil.ignore_patterns(".*venv", ".git", "site-packages")


def python_for_others(place):
    """An interpreter and its variables. What lies in a closed folder is mirrored into `place`."""
    if os.getuid():
        return sys.executable, {}
    base = Path(sys.base_prefix).resolve()
    entries = [Path(entry).resolve() for entry in sys.path if entry and Path(entry).is_dir()]
    packages = [e for e in entries if e.name.endswith("-packages") or not e.is_relative_to(base)]
    moved = {}
    for number, folder in enumerate(dict.fromkeys([base, *packages])):
        is_open = all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))
        moved[folder] = folder if is_open else _mirror(folder, place / str(number))
    variables = {"PYTHONPATH": os.pathsep.join(str(moved[folder]) for folder in packages)}
    if moved[base] != base:
        variables["LD_LIBRARY_PATH"] = str(moved[base] / "lib")
    if sys.pycache_prefix:  # Without its bytecode, each start would take many seconds.
        variables["PYTHONPYCACHEPREFIX"] = str(cache := place / "bytecode")
        for old, new in moved.items():
            link = cache / new.relative_to("/")
            if not any(other in new.parents for other in moved.values()):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(Path(sys.pycache_prefix, old.relative_to("/")))
    return str(moved[base] / Path(sys.executable).resolve().relative_to(base)), variables


def _mirror(folder, copy):
    return shutil.copytree(folder, copy, symlinks=True, ignore=_NOT_NEEDED, copy_function=_link)


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
