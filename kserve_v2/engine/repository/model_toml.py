"""Reads `model.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from kserve_v2.api.settings import normal_form
from kserve_v2.engine.repository.label_files import read_labels
from kserve_v2.engine.validation import RULES, check_settings
from kserve_v2.protocol.errors import LoadError
from kserve_v2.system.text_files import read_text

FILE_NAME = "model.toml"


@dataclass(frozen=True)
class Rules:
    """The keys that no worker sees, so that they can change with no reload."""

    pinned: bool = False
    default_version: str = ""
    version_weights: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.version_weights and not any(self.version_weights.values()):
            raise LoadError("version_weights are all 0; give at least one version a share")


RULE_KEYS = tuple(each.name for each in fields(Rules))


@dataclass(frozen=True)
class ModelToml:
    adapter: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    example: dict[str, Any] = field(default_factory=dict)
    rules: Rules = field(default_factory=Rules)
    output_labels: dict[str, list[str]] = field(default_factory=dict)


def read_model_toml(folder: Path) -> ModelToml:
    file = folder / FILE_NAME
    if not file.exists():
        return ModelToml()
    text = read_text(file)
    try:
        values = tomllib.loads(text)
        adapter, options = values.pop("adapter", None), values.pop("options", {})
        if not isinstance(adapter, str | None):
            raise LoadError('adapter must be a name in quotes, like "onnx"')
        if not isinstance(options, dict):
            raise LoadError("options must be a table: put its keys under a line [options]")
        example = _example(values.pop("example", {}), folder)
        labels = read_labels(values.pop("output_labels", {}), folder)
        rules = {key: RULES[key].check(key, values.pop(key)) for key in RULE_KEYS if key in values}
        check_settings(values, ("adapter", "options", "example", "output_labels", *RULE_KEYS))
        if place := values.get("environment"):
            values["environment"] = str(folder / Path(place).expanduser())
        return ModelToml(adapter, normal_form(values), options, example, Rules(**rules), labels)
    except (tomllib.TOMLDecodeError, LoadError) as error:
        raise LoadError(f"{file}: {error}") from None


def _example(given: Any, folder: Path) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise LoadError("example must be a table: put its inputs under a line [example]")
    inputs = {}
    for name, value in given.items():
        if isinstance(value, dict) and value.keys() == {"file"}:
            try:
                value = (folder / str(value["file"])).read_bytes()
            except OSError as error:
                raise LoadError(f"example: {error}") from None
        inputs[name] = value if isinstance(value, list) else [value]
    return inputs
