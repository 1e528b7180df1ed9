"""TorchServe's settings, from a model's YAML file and `config.properties`, as ours."""

from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import check_value
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.servers.torchserve.archive import read_member

Values = dict[str, Any]

_REFUSED = ("sequenceBatching", "continuousBatching", "asyncCommunication", "parallelType")
_IGNORED = ("startupTimeout", "jobQueueSize", "clientTimeoutInMills", "deviceIds", "useVenv")
_DEFAULT_DELAY_MS = 100


def model_yaml(model: Path, name: str | None) -> Values:
    if not name:
        return {}
    yaml = require("yaml", extra="torchserve", packages="pyyaml")
    try:
        values = yaml.safe_load(read_member(model, name)) or {}
    except yaml.YAMLError as error:
        fault = " ".join(str(error).split())
        raise LoadError(f"{model}: {name!r} is not valid YAML: {fault}") from None
    if not isinstance(values, dict):
        raise LoadError(f"{model}: {name!r} must hold keys, like batchSize: 8")
    return values


def translate(model: Path, values: Values) -> tuple[Values, list[str]]:
    """Our settings, and notes on those that have no effect."""

    def number(key: str, default: int) -> int:
        return int(check_value(f"{model}: {key}", values.get(key, default), int))

    for key in _REFUSED:
        if values.get(key):
            raise LoadError(f"{model}: {key} is not supported; remove it, or write a model.py")
    size = number("batchSize", 1)
    settings: Values = {
        "max_batch_size": size if size > 1 else 0,
        "max_delay_ms": number("maxBatchDelay", _DEFAULT_DELAY_MS) if size > 1 else 0,
        "oversize": "whole",
        "instances": max(number("minWorkers", 1), 1),
        "timeout_ms": number("responseTimeout", 0) * 1000,
        "queue_timeout_ms": 0,
        # BaseHandler reads these from a batch's first request, and applies them to all.
        "vary_headers": ("explain", "describe"),
    }
    notes = [f"{key} has no effect here" for key in _IGNORED if values.get(key)]
    if number("maxWorkers", 0) > settings["instances"]:
        notes.append("maxWorkers has no effect here: there are always minWorkers instances")
    return settings, notes
