"""One version of a model, found but not yet loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kserve_v2.model import Model
from kserve_v2.protocol.dialect import Dialect


@dataclass(frozen=True)
class ModelSource:
    name: str
    version: str
    # A model object, or "module:name" of a Model subclass or of a function from file to Model.
    adapter: Model | str
    file: Path | None = None
    # The folders whose modules the model can import. The first is its `path`.
    folders: tuple[Path, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def in_thread(self) -> bool:
        return self.settings.get("isolation") == "thread"
