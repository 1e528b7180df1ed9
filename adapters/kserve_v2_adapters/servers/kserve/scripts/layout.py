"""A KServe script: a Python file of any name, or a folder whose `model.py` is one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kserve_v2.plugins import Dialect, ModelSource

DIALECT = Dialect(unread_v1=True, unread_infer=True)
_ADAPTER = "kserve_v2_adapters.servers.kserve.scripts.model:ScriptModel"
_IMPORT = re.compile(rb"(?m)^\s*(?:from|import) (?:[\w.]+, *)*kserve\b")
# KServe's server has no such limits, and passes on every header.
_SETTINGS = {"queue_timeout_ms": 0, "forward_credentials": True}


def is_script(file: Path) -> bool:
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return b"ModelServer" in source and bool(_IMPORT.search(source))


@dataclass(frozen=True)
class ScriptLayout:
    def alone(self) -> "ScriptLayout":
        return self

    def takes_file(self, file: Path) -> bool:
        return is_script(file)

    def is_model(self, path: Path) -> bool:
        return is_script(path / "model.py")

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        if not is_script(file := folder if folder.is_file() else folder / "model.py"):
            return None
        folders: tuple[Path, ...] = (file.parent,)
        if file.name == "__main__.py":  # As under `python -m`, imports start above its package.
            name, folders = file.parent.name, (file.parents[1], *folders)
        return [ModelSource(name, "", _ADAPTER, file, folders, _SETTINGS, {}, DIALECT)]
