"""Reads `config.properties`, with the variables that may override it."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import read_text
from kserve_v2_adapters.servers.torchserve.envelopes import ENVELOPES

_FILE = "config.properties"
_DEFAULTS = {
    "default_workers_per_model": "minWorkers",
    "default_response_timeout": "responseTimeout",
}
_SWITCHES = ("decode_input_request", "limit_max_image_pixels")
_OLD_ENVELOPES = {"kfserving": "kserve", "kfservingv2": "kservev2"}


@dataclass
class Properties:
    """What they say of one model."""

    model: dict[str, Any] = field(default_factory=dict)  # with the keys of a model's YAML file
    envelope: str = ""
    switches: dict[str, bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_properties(archive: Path, name: str, version: str) -> Properties:
    store = archive.parent
    places = (store, store.parent, store.parent / "config")
    file = next((each / _FILE for each in places if (each / _FILE).is_file()), None)
    keys, found = _keys_of(file) if file else {}, Properties()
    # With no file, a variable can only have been meant to count.
    if keys.pop("enable_envvars_config", str(not file)).lower() == "true":
        for key in ("service_envelope", *_SWITCHES, *_DEFAULTS):
            if value := os.environ.get(f"TS_{key.upper()}"):
                keys[key] = value
    envelope = keys.pop("service_envelope", "")
    found.envelope = _OLD_ENVELOPES.get(envelope, envelope)
    if found.envelope and found.envelope not in ENVELOPES:
        raise LoadError(f"service_envelope is {envelope!r}; use one of {', '.join(ENVELOPES)}")
    found.switches = {key: keys.pop(key, "true").lower() == "true" for key in _SWITCHES}
    pairs = (each.partition("=") for each in keys.get("load_models", "").split(","))
    names = {alias.strip() for alias, _, url in pairs if Path(url.strip()).name == archive.name}
    try:
        found.model = {_DEFAULTS[key]: int(keys.pop(key)) for key in _DEFAULTS if key in keys}
        snapshot = json.loads(keys.pop("model_snapshot", "{}")).get("models", {})
        for models in (snapshot, json.loads(keys.pop("models", "{}"))):
            found.model |= models.get(name, {}).get(version, {})
        for alias, versions in snapshot.items():
            names |= {alias for each in versions.values() if each.get("marName") == archive.name}
    except (ValueError, AttributeError, TypeError) as error:
        raise LoadError(
            f"{file or 'TS_DEFAULT_*'}: models and model_snapshot must be JSON objects, and the "
            f"defaults for workers and timeouts whole numbers ({error})"
        ) from None
    found.warnings = [
        f"{file} names this archive {alias!r}, but it is served by its manifest's name; "
        f"pack it again with --model-name={alias}"
        for alias in sorted(names - {name})
    ]
    if keys.pop("ipex_enable", "").lower() == "true":
        found.warnings.append(f"{file}: ipex_enable has no effect, so the numbers may differ")
    if keys:
        found.notes.append(f"{file}: these have no effect here: {', '.join(keys)}")
    return found


def _keys_of(file: Path) -> dict[str, str]:
    text = re.sub(r"\\\r?\n\s*", "", read_text(file))
    pairs = re.findall(r"^[ \t]*([\w.]+)[ \t]*[=: \t][ \t]*(.*)", text, re.M)
    keys = {key: re.sub(r"\\(.)", r"\1", value.strip()) for key, value in pairs}
    # TorchServe puts a variable's value in place of $$NAME$$.
    return {
        key: re.sub(r"\$\$(\w+)\$\$", lambda match: os.environ.get(match[1], match[0]), value)
        for key, value in keys.items()
    }
