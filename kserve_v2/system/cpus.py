"""Shares the cores: how many there are, and the threads that math libraries start."""

import math
import os
from contextlib import suppress
from pathlib import Path

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_OURS = "_KSERVE_V2_CHOSE_THREADS"


def yield_to_running_threads() -> None:
    """On waking, this thread and those that it starts will take an idle core, or wait their turn.

    On a busy core it would otherwise interrupt the event loop for each message, and the work
    would never bunch up.
    """
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def cgroup_folders(controller: str, cgroups: Path, own: Path) -> list[Path]:
    """All that may limit this process, in either version of the layout."""
    folders = [cgroups, cgroups / controller]
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in own.read_text().splitlines()):
            if not controllers or controller in controllers.split(","):
                folder = cgroups / (controller if controllers else "") / path.lstrip("/")
                folders += [
                    each for each in (folder, *folder.parents) if each.is_relative_to(cgroups)
                ]
    return folders


def usable_cpus(cgroups: Path = CGROUPS, own: Path = OWN_CGROUP) -> int:
    """The fewer of the cores that this process may run on, and those that its quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [float(cores or 1)]
    for folder in cgroup_folders("cpu", cgroups, own):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # With no quota, it reads "max" or -1.
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                limits += [int(quota) / int(period)] if int(quota) > 0 else []
    return math.ceil(min(limits))


def worker_environment(instances: int, threads: int = 0) -> dict[str, str]:
    """A model's instances share the cores. A count that the user has set stands for all."""
    if threads:  # The model's own setting comes first.
        return {**os.environ, **dict.fromkeys(THREAD_VARIABLES, str(threads))}
    chosen = {name: os.environ[name] for name in THREAD_VARIABLES if os.environ.get(name)}
    share = next(iter(chosen.values()), "") or str(max(usable_cpus() // instances, 1))
    ours = {} if chosen else {_OURS: "1"}
    return {**os.environ, **dict.fromkeys(THREAD_VARIABLES, share), **chosen, **ours}


def narrow_threads(instances: int) -> None:
    """For a worker that learns from its model that it is one of several."""
    share = max(usable_cpus() // instances, 1)
    if _OURS in os.environ and share < int(os.environ["OMP_NUM_THREADS"]):
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(share)))
        with suppress(ImportError):  # A model's own environment may lack it.
            from threadpoolctl import threadpool_limits

            threadpool_limits(share)
