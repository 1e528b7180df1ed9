"""The installed adapters, by name. None is imported here: that happens in workers."""

from importlib.metadata import entry_points
from pathlib import Path

from kserve_v2.protocol.errors import LoadError, quoted, suggestion


class Adapters:
    def __init__(self) -> None:
        self._targets = {
            entry.name: f"{entry.module}:{entry.attr}"
            for entry in entry_points(group="kserve_v2.adapters")
        }
        self.endings = sorted(name for name in self._targets if name.startswith("."))

    def named(self, name: str) -> str:
        if name not in self._targets:
            hint = suggestion(name, sorted(set(self._targets) - set(self.endings)))
            raise LoadError(f"no adapter named {quoted(name)} is installed; {hint}")
        return self._targets[name]

    def for_file(self, file: Path) -> str | None:
        return self._targets.get(file.suffix.lower())
