"""SageMaker's folder, which may hold hooks that do not run here."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError


@dataclass(frozen=True)
class SageMakerLayout:
    """It reads no model: the files beside the hooks are served as they are anywhere."""

    def alone(self) -> "SageMakerLayout":
        raise LoadError("SageMaker's folders need no --layout; leave it out")

    def is_model(self, path: Path) -> bool:
        return False

    def read(self, folder: Path, name: str, config: Mapping[str, Any] | None) -> None:
        return None

    def notes_on(self, folder: Path) -> list[str]:
        return self._hooks_in(folder / "code") + self._hooks_in(folder)

    def _hooks_in(self, folder: Path) -> list[str]:
        name = Path(os.environ.get("SAGEMAKER_PROGRAM") or "inference").with_suffix(".py")
        if not (file := folder / name).is_file() or not _has_hooks(file.read_bytes()):
            return []
        return [f"{file} holds SageMaker's hooks, which do not run; move their work to a model.py"]


def _has_hooks(source: bytes) -> bool:
    hooks = ("model_fn", "input_fn", "predict_fn", "output_fn", "transform_fn", "input_handler")
    return any(f"def {name}(".encode() in source for name in (*hooks, "handler"))
