"""The whole machine's processor and memory use, where Linux reports them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


class _Utilization:
    """Between readings. It is held for a second, so that two scrapers do not shorten it."""

    def __init__(self) -> None:
        self._total = self._idle = 0
        self._share = 0.0

    def read(self) -> float:
        ticks = [int(each) for each in Path("/proc/stat").read_text().split(maxsplit=9)[1:9]]
        total, idle = sum(ticks), ticks[3] + ticks[4]
        if total - self._total >= os.sysconf("SC_CLK_TCK") * (os.cpu_count() or 1):
            busy = 1 - (idle - self._idle) / (total - self._total)
            self._total, self._idle, self._share = total, idle, min(max(busy, 0.0), 1.0)
        return self._share


_utilization = _Utilization()


def gauges() -> Iterator[tuple[str, str, float]]:
    """Name, meaning and value, under Triton's names."""
    with suppress(OSError, LookupError, ValueError):
        yield "nv_cpu_utilization", "The machine's busy share, from 0 to 1.", _utilization.read()
        lines = map(str.split, Path("/proc/meminfo").read_text().splitlines())
        sizes = {words[0]: int(words[1]) * 1024 for words in lines}
        total, available = sizes["MemTotal:"], sizes["MemAvailable:"]
        yield "nv_cpu_memory_total_bytes", "The machine's memory.", total
        yield "nv_cpu_memory_used_bytes", "The machine's memory in use.", total - available
