"""How far a server's front process grows."""

import re
from pathlib import Path

MIB = 1 << 20


class Growth:
    """The kernel keeps the peak, so a short one is not missed."""

    def __init__(self, server):
        self._folder = Path(f"/proc/{server.process.pid}")
        self._before = self._read("VmRSS")
        (self._folder / "clear_refs").write_text("5")

    @property
    def peak(self):
        return self._read("VmHWM") - self._before

    def _read(self, field):
        return int(re.search(rf"{field}:\s+(\d+)", (self._folder / "status").read_text())[1]) << 10
