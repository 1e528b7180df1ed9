"""TorchServe's models: `.mar` files, their unpacked folders, and folders with a `handler.py`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import Dialect, ModelSource
from kserve_v2_adapters.servers.kserve.events import with_events
from kserve_v2_adapters.servers.torchserve.archive import read_member
from kserve_v2_adapters.servers.torchserve.envelopes import KSERVES
from kserve_v2_adapters.servers.torchserve.properties import read_properties
from kserve_v2_adapters.servers.torchserve.settings import Values, model_yaml, translate

_ADAPTER = "kserve_v2_adapters.servers.torchserve.model:HandlerModel"
_MANIFEST = "MAR-INF/MANIFEST.json"
_HANDLER = "handler.py"
_ONLY_VERSION = "1.0"
_WEIGHTS = (".pt", ".pth", ".onnx")
_HANDLER_CODE = re.compile(rb"^[ \t]*def handle\(|^handle *=|^(from|import) ts\b", re.M)


class TorchServeLayout:
    file_endings = (".mar",)

    def alone(self) -> "TorchServeLayout":
        return self

    def is_model(self, path: Path) -> bool:
        return (path / _MANIFEST).is_file() or _has_handler(path)

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        if config is not None:
            return None
        if folder.is_file() or (folder / _MANIFEST).is_file():
            return [_source(folder, folder, _manifest(folder))]
        archives = [*folder.glob("[!.]*.mar"), *folder.glob("[0-9]*/[!.]*.mar")]
        if archives and not _is_anothers(folder):
            return [_source(file, folder, _manifest(file)) for file in sorted(archives)]
        if _has_handler(folder):
            return [_source(folder, folder, _implied_manifest(folder, name))]
        return None


def _has_handler(folder: Path) -> bool:
    """Other kinds of model may have a module of this name too."""
    file = folder / _HANDLER
    is_handler = file.is_file() and _HANDLER_CODE.search(file.read_bytes())
    return bool(is_handler) and not _is_anothers(folder)


def _is_anothers(folder: Path) -> bool:
    code = [*folder.glob("model.py"), *folder.glob("[0-9]*/model.py")]
    return (folder / "config.pbtxt").exists() or any(b"kserve_v2" in f.read_bytes() for f in code)


def _manifest(model: Path) -> Values:
    try:
        manifest: Values = json.loads(read_member(model, _MANIFEST))
        is_valid = all(type(manifest["model"][key]) is str for key in ("modelName", "handler"))
    except (ValueError, KeyError, TypeError):
        is_valid = False
    if not is_valid:
        raise LoadError(
            f"{model}: {_MANIFEST} must be JSON that gives the model's modelName and handler; "
            "make it with torch-model-archiver"
        )
    return manifest


def _implied_manifest(folder: Path, name: str) -> Values:
    """What the archiver would have been told."""
    model = {"modelName": name, "modelVersion": _ONLY_VERSION, "handler": _HANDLER}
    weights = [file.name for file in folder.iterdir() if file.suffix in _WEIGHTS]
    if len(weights) == 1:
        model["serializedFile"] = weights[0]
    for key, file in (
        ("modelFile", "model.py"),
        ("configFile", "model-config.yaml"),
        ("requirementsFile", "requirements.txt"),
    ):
        if (folder / file).is_file():
            model[key] = file
    return {"runtime": "python", "model": model}


def _source(model: Path, place: Path, manifest: Values) -> ModelSource:
    about = manifest["model"]
    name, version = about["modelName"], str(about.get("modelVersion") or _ONLY_VERSION)
    if "/" in version or not version.isprintable():
        raise LoadError(f"{model}: {version!r} cannot name a version; use one like 1.0")
    own = model_yaml(model, about.get("configFile"))
    properties = read_properties(model, name, version)
    shared, notes, envelope = properties.model, properties.notes, properties.envelope
    settings, ignored = translate(model, shared | own)
    if requirements := about.get("requirementsFile"):
        notes.append(
            f"{requirements!r} is not installed for you, unless you pass --install-requirements"
        )
    options: Values = {"manifest": manifest, "model_yaml_config": own, "envelope": envelope}
    options |= {**properties.switches, "warnings": properties.warnings}
    is_v2 = envelope == "kservev2"
    dialect = Dialect(unread_v1=bool(envelope), loose_shapes=is_v2, make_id=is_v2)
    if envelope in KSERVES:
        dialect = with_events(dialect, name)
        if settings["max_batch_size"]:
            notes.append(f"the {envelope} envelope gives the handler one request at a time")
    notes += ignored
    is_default = shared.get("defaultVersion") in (True, "true")
    rank = (int(is_default), *map(int, re.findall(r"[0-9]{1,18}", version)))
    return ModelSource(
        name,
        version,
        _ADAPTER,
        model,
        (place,),
        settings,
        options,
        dialect,
        tuple(notes),
        rank=rank,
    )
