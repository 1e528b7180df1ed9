"""Reads `settings.json` and `model-settings.json`, and the variables that stand behind them."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any, TypeAlias

from dotenv import dotenv_values

from kserve_v2 import LoadError
from kserve_v2.plugins import check_value, read_text

Values: TypeAlias = dict[str, Any]
SERVER_FILE, MODEL_FILE = "settings.json", "model-settings.json"

SERVER_KEYS: dict[str, type] = {
    **dict.fromkeys(("http_port", "grpc_port", "metrics_port", "parallel_workers"), int),
    **dict.fromkeys(("host", "root_path", "server_name", "server_version", "tracing_server"), str),
    **dict.fromkeys(("metrics_endpoint", "metrics_rest_server_prefix"), str),
    **dict.fromkeys(("load_models_at_startup", "debug", "use_structured_logging"), bool),
    **dict.fromkeys(("cache_enabled", "gzip_enabled", "kafka_enabled"), bool),
    "grpc_max_message_length": int,
    "model_repository_implementation": str,
    "extensions": list,
    "cors_settings": dict,
}
MODEL_KEYS: dict[str, type] = {
    **dict.fromkeys(("name", "implementation", "platform"), str),
    **dict.fromkeys(("inputs", "outputs", "versions"), list),
    "max_batch_size": int,
    "max_batch_time": float,
    "cache_enabled": bool,
    "parameters": dict,
}
PARAMETER_KEYS: dict[str, type] = {
    **dict.fromkeys(("uri", "version", "content_type", "format"), str),
    **dict.fromkeys(("environment_tarball", "environment_path"), str),
    "extra": dict,
}


def environment() -> dict[str, str]:
    """The variables by upper-case name, over those of a `.env` in the working directory."""
    text = read_text(Path(".env")) if Path(".env").is_file() else ""
    variables = dotenv_values(stream=StringIO(text), interpolate=False) | dict(os.environ)
    return {name.upper(): value for name, value in variables.items() if value is not None}


def server_settings(folder: Path, variables: Mapping[str, str]) -> Values:
    file = folder / SERVER_FILE
    given = _SettingsFile(file).values(SERVER_KEYS) if file.is_file() else {}
    return _from_variables("MLSERVER_", SERVER_KEYS, variables) | given


def model_settings(file: Path | None, variables: Mapping[str, str]) -> Values:
    """Unknown keys are kept, for runtimes that read them."""
    settings = _from_variables("MLSERVER_MODEL_", MODEL_KEYS, variables)
    parameters = _from_variables("MLSERVER_MODEL_", PARAMETER_KEYS, variables)
    if file:
        document = _SettingsFile(file)
        settings |= _without_nulls(document.values(MODEL_KEYS))
        parameters |= _without_nulls(
            document.values(PARAMETER_KEYS, settings.get("parameters", {}))
        )
        for side in ("inputs", "outputs"):
            for tensor in settings.get(side, ()):
                if not isinstance(tensor, dict) or not {"name", "datatype", "shape"} <= set(tensor):
                    wanted = "a list of objects with name, datatype and shape"
                    raise LoadError(f"{document.place(side)} must be {wanted}")
    return settings | {"parameters": parameters}


class _SettingsFile:
    def __init__(self, file: Path) -> None:
        self._file, self._text = file, read_text(file)
        try:
            self._top = json.loads(self._text)
        except json.JSONDecodeError as error:
            raise LoadError(f"{file}, line {error.lineno}: not valid JSON: {error.msg}") from None
        if not isinstance(self._top, dict):
            raise LoadError(f"{file}, line 1: it must hold a JSON object")

    def values(self, known: Mapping[str, type], given: Values | None = None) -> Values:
        values = dict(self._top if given is None else given)
        for key in known.keys() & values.keys():
            if values[key] is not None:
                values[key] = check_value(self.place(key), values[key], known[key])
        return values

    def place(self, key: str) -> str:
        line = self._text.count("\n", 0, max(self._text.find(f'"{key}"'), 0)) + 1
        return f'{self._file}, line {line}: "{key}"'


def _without_nulls(values: Values) -> Values:
    return {key: value for key, value in values.items() if value is not None}


def _from_variables(prefix: str, known: Mapping[str, type], variables: Mapping[str, str]) -> Values:
    values = {}
    for key, kind in known.items():
        name = prefix + key.upper()
        text = variables.get(name, "")
        # Platforms pass empty variables for "not set". Kubernetes adds tcp:// ones for Services.
        if text and not (kind is int and text.startswith("tcp://")):
            with suppress(ValueError):  # The check refuses what is still text.
                text = json.loads(text) if kind in (list, dict) else text
            values[key] = check_value(name, text, kind)
    return values
