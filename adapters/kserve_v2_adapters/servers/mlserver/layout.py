"""MLServer's repository: each `model-settings.json`, at any depth, is a version of a model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import Dialect, ModelSource
from kserve_v2_adapters.servers.mlserver.settings_files import (
    MODEL_FILE,
    SERVER_FILE,
    Values,
    environment,
    model_settings,
    server_settings,
)

DIALECT = Dialect(
    non_finite="null",
    make_id=True,
    bare_stream_replies=True,
    free_parameters=True,
    loose_shapes=True,
    columns_content_type="pd",
    request_metrics=True,
)
_ADAPTER = "kserve_v2_adapters.servers.mlserver.runtime:RuntimeModel"
_PACKED = "environment.tar.gz"
# MLServer's queue has no bound. Ours always has, in bytes too.
_UNBOUNDED_QUEUE = 65_536


@dataclass(frozen=True)
class MLServerLayout:
    """Variables count only where this stands in for MLServer; they alone can describe a model."""

    variables: Mapping[str, str] = field(default_factory=dict)
    # Only the folder that the server was given can be a model that has no settings file.
    _bare: set[Path] = field(default_factory=set)

    def alone(self) -> "MLServerLayout":
        return MLServerLayout(environment())

    def is_model(self, path: Path) -> bool:
        if (path / MODEL_FILE).exists() or any(path.glob(f"[0-9]*/{MODEL_FILE}")):
            return True
        if self.variables.get("MLSERVER_MODEL_IMPLEMENTATION") and not _files_in(path):
            self._bare.add(path)
            return True
        return False

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        files: list[Path | None] = [*_files_in(folder)]
        if not files and folder in self._bare:
            files = [None]
        if not files or config is not None:
            return None
        has_own = (folder / SERVER_FILE).exists() or not files[0]
        server = server_settings(folder if has_own else folder.parent, self.variables)
        check_server(server)
        tops = (folder, folder.parent)[: 1 if has_own else 2]
        packed = next((top / _PACKED for top in tops if (top / _PACKED).exists()), None)
        return [
            self._source(file, file.parent if file else folder, server, packed) for file in files
        ]

    def _source(
        self, file: Path | None, folder: Path, server: Values, packed: Path | None
    ) -> ModelSource:
        settings = model_settings(file, self.variables)
        parameters, origin = settings["parameters"], file or "the MLSERVER_MODEL_* variables"
        if "." not in settings.get("implementation", ""):
            raise LoadError(f'{origin}: "implementation" must name a class, like "models.MyModel"')
        settings["name"] = settings.get("name") or folder.name
        parameters["uri"] = parameters.get("uri") or str(folder)
        ours, notes = _batching(settings)
        if settings.get("cache_enabled") and server.get("cache_enabled"):
            notes.append("cache_enabled has no effect here: every request runs")
        ours |= {
            "instances": max(server.get("parallel_workers") or 0, 1),
            "forward_credentials": True,
            "max_queue_size": _UNBOUNDED_QUEUE,
            "queue_timeout_ms": 0,
            "timeout_ms": 0,
        }
        if place := _environment(parameters, folder) or packed:
            ours["environment"] = str(place)
        options = {
            "settings": settings,
            "settings_file": str(file or ""),
            "server_name": server.get("server_name") or "mlserver",
        }
        name, version = settings["name"], parameters.get("version", "")
        # Seldon Core 2's agent does all the loading, and loads a model again after each 400.
        has_agent = server.get("load_models_at_startup") is False
        is_whole = (folder / parameters["uri"]).resolve().is_relative_to(folder.resolve())
        is_whole = is_whole and ":/" not in parameters["uri"]
        source = ModelSource(name, version, _ADAPTER, folder, (folder,), ours, options, DIALECT)
        return replace(source, notes=tuple(notes), reload_unchanged=not (has_agent and is_whole))


def _environment(parameters: Values, folder: Path) -> Path | None:
    """MLServer looks for a path from its working folder, and for an archive from the model's."""
    if given := parameters.get("environment_path"):
        path = Path(os.path.expandvars(given)).expanduser()
        return path.absolute() if path.exists() else folder / path
    given = parameters.get("environment_tarball")
    return folder / given if given else None


def check_server(settings: Values) -> None:
    """Refuses what the server's own settings ask for, and we do not do."""
    if settings.get("kafka_enabled"):
        raise LoadError(
            "kafka_enabled is not supported; turn it off, and have a consumer of the Kafka topic "
            "call the server over REST or gRPC"
        )
    if settings.get("model_repository_implementation"):
        raise LoadError("model_repository_implementation is not supported; serve a folder instead")


def _batching(settings: Values) -> tuple[Values, list[str]]:
    size, seconds = settings.get("max_batch_size", 0), settings.get("max_batch_time", 0)
    if size > 1 and seconds > 0:
        ours = {"max_batch_size": size, "max_delay_ms": seconds * 1000, "oversize": "whole"}
        return ours, [
            f"max_batch_size ({size}) counts rows here, not requests; a larger one runs whole"
        ]
    half_set = size > 1 or seconds > 0
    note = "batching is off, as it needs both max_batch_size above 1 and max_batch_time above 0"
    return {"max_batch_size": 0}, [note] if half_set else []


def _files_in(top: Path) -> list[Path]:
    files, seen = [], set()
    for folder, folders, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if MODEL_FILE in names:
            files.append(Path(folder, MODEL_FILE))
    return files
