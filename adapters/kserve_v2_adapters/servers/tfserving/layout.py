"""TensorFlow Serving's folder: a SavedModel, or numbered folders that each hold one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kserve_v2.plugins import Dialect, ModelSource

DIALECT = Dialect(non_finite="tokens", v1_columns=True, v1_version_status=True)
_ADAPTER = "kserve_v2_adapters.frameworks.tensorflow.model:TensorFlowModel"


@dataclass(frozen=True)
class TensorFlowServingLayout:
    only_highest: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)

    def alone(self) -> "TensorFlowServingLayout":
        return TensorFlowServingLayout(only_highest=True)

    def is_model(self, path: Path) -> bool:
        return path.is_dir() and bool(self._versions(path))

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        return [
            ModelSource(name, version, _ADAPTER, each, (each, folder), self.settings, {}, DIALECT)
            for version, each in self._versions(folder)[-1 if self.only_highest else 0 :]
        ] or None

    def _versions(self, folder: Path) -> list[tuple[str, Path]]:
        numbered = [each for each in folder.iterdir() if each.name.isdecimal() and each.is_dir()]
        versions = sorted((int(each.name), each) for each in numbered) or [(1, folder)]
        saved = [(str(n), each) for n, each in versions if (each / "saved_model.pb").is_file()]
        if self.only_highest:
            return saved
        # Beside code, a SavedModel is only that code's weights.
        has_code = any((each / "model.py").exists() for each in (folder, *numbered))
        return [] if has_code or len(saved) < len(versions) else saved
