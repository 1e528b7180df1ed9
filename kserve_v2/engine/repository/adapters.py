"""The installed adapters, by name. None is imported here: that happens in workers."""

import re
from importlib.metadata import entry_points
from pathlib import Path

from kserve_v2.protocol.errors import LoadError, quoted, suggestion

_BY_CONTENT = "starts."
_BY_MARKERS = "holds."
_HEAD_BYTES = 512


class Adapters:
    def __init__(self) -> None:
        self._targets = {
            entry.name: f"{entry.module}:{entry.attr}"
            for entry in entry_points(group="kserve_v2.adapters")
        }
        self.endings = sorted(name for name in self._targets if name.startswith("."))
        self._openings = {
            name: name.encode().split(b".")[1:]
            for name in self._targets
            if name.startswith(_BY_CONTENT)
        }
        self._markers = {
            name: name.removeprefix(_BY_MARKERS).split("+")
            for name in sorted(self._targets)
            if name.startswith(_BY_MARKERS)
        }

    def named(self, name: str) -> str:
        if name not in self._targets:
            claims = {*self.endings, *self._openings, *self._markers}
            hint = suggestion(name, sorted(self._targets.keys() - claims))
            raise LoadError(f"no adapter named {quoted(name)} is installed; {hint}")
        return self._targets[name]

    def for_folder(self, folder: Path) -> str | None:
        """The adapter whose marker files are all there. It reads the folder as a whole."""
        for name, markers in self._markers.items():
            if all((folder / marker).is_file() for marker in markers):
                return self._targets[name]
        return None

    def for_file(self, file: Path) -> str | None:
        """Content comes before the ending: libraries share endings, or use those of any text."""
        words = _first_words(file)
        for name, opening in self._openings.items():
            if words[: len(opening)] == opening:
                return self._targets[name]
        return self._targets.get(file.suffix.lower())


def _first_words(file: Path) -> list[bytes]:
    try:
        with file.open("rb") as stream:
            return re.findall(rb"[a-z]{2,}", stream.read(_HEAD_BYTES))
    except OSError:
        return []  # If it is the model file, its adapter says why it cannot be read.
