"""The whole machine's processor and memory use."""

import os
from collections.abc import Iterator
from contextlib import suppress


class _Utilization:
    """Between readings. It is held for a second, so that two scrapers do not shorten it."""

    _total = _idle = _share = 0.0

    def read(self, total: float, idle: float) -> float:
        if total - self._total >= (os.cpu_count() or 1):
            busy = 1 - (idle - self._idle) / (total - self._total)
            self._total, self._idle, self._share = total, idle, min(max(busy, 0.0), 1.0)
        return self._share


_utilization = _Utilization()


def gauges() -> Iterator[tuple[str, str, float]]:
    """Name, meaning and value, under Triton's names."""
    import psutil

    with suppress(OSError):
        # Not cpu_percent(), whose first reading in a thread is 0. The first 8 include guest time.
        cpu, ram = psutil.cpu_times(), psutil.virtual_memory()
        busy = _utilization.read(sum(cpu[:8]), cpu.idle + getattr(cpu, "iowait", 0))
        yield "nv_cpu_utilization", "The machine's busy share, from 0 to 1.", busy
        yield "nv_cpu_memory_total_bytes", "The machine's memory.", ram.total
        yield "nv_cpu_memory_used_bytes", "The machine's memory in use.", ram.total - ram.available
