"""KServe's folder: one tabular model file, under any name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kserve_v2.plugins import Dialect, ModelSource
from kserve_v2_adapters.servers.kserve.events import with_events
from kserve_v2_adapters.servers.kserve.folders import table_model

DIALECT = Dialect(non_finite="null", make_id=True, columns_content_type="pd")
_ADAPTERS = {"sklearn": "Sklearn", "xgboost": "XGBoost", "lightgbm": "LightGBM"}


@dataclass(frozen=True)
class KServeLayout:
    """It has no entry point: only the way the server was started marks a folder as KServe's."""

    name: str | None = None  # in place of the folder's
    framework: str | None = None
    probabilities: bool = False
    instances: int = 1
    leaves_the_rest: bool = False

    def alone(self) -> "KServeLayout":
        return self

    def is_model(self, path: Path) -> bool:
        return table_model(path, self.framework) is not None

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        if not (found := table_model(folder, self.framework)):
            return None
        framework, file = found
        name = self.name or name
        adapter = f"kserve_v2_adapters.servers.kserve.tabular:{_ADAPTERS[framework]}"
        settings = {"instances": self.instances, "timeout_ms": 0, "queue_timeout_ms": 0}
        options = {"kserve": {"name": name, "probabilities": self.probabilities}}
        dialect = with_events(DIALECT, name)
        return [ModelSource(name, "", adapter, file, (folder,), settings, options, dialect)]
