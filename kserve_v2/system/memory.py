"""Measures memory: what the container allows, and what a process holds."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from kserve_v2.system.cpus import CGROUPS, OWN_CGROUP, cgroup_folders


def usable_memory(cgroups: Path = CGROUPS, own: Path = OWN_CGROUP) -> int:
    """The container's limit, or else the machine's memory."""
    limits = [int(psutil.virtual_memory().total)]
    for folder in cgroup_folders("memory", cgroups, own):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # With no limit, it reads "max".
                limits.append(int((folder / file).read_text()))
    return min(limits)


def private_bytes(pids: Iterable[int]) -> int:
    """What ending these processes, and those that they started, would free. It takes a while."""
    total, family = 0, list(pids)
    for pid in family:
        with suppress(psutil.Error, OSError):
            total += psutil.Process(pid).memory_full_info().uss
            # psutil would read every process of the machine to find these.
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                family += map(int, children.read_text().split())
    return total


def resident_bytes(pids: Iterable[int]) -> int:
    """With the pages that these processes share."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total
