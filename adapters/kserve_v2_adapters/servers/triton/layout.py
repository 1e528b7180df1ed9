"""Triton's repository: `<name>/config.pbtxt` and `<name>/<version>/<file>`."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import Dialect, Ensemble, ModelSource, Step, read_text
from kserve_v2_adapters.servers.triton import translation
from kserve_v2_adapters.servers.triton.backends import BACKENDS, choose_backend
from kserve_v2_adapters.servers.triton.config_file import (
    FILE_NAME,
    Config,
    file_in,
    parameter,
    read_config,
    with_defaults,
)
from kserve_v2_adapters.servers.triton.defaults import fill_in, instances
from kserve_v2_adapters.servers.triton.phrases import error_phrase
from kserve_v2_adapters.servers.triton.rules import check_complete, check_supported

DIALECT = Dialect(
    non_finite="tokens",
    always_raw=True,
    fixed_delay=True,
    stream_buffer_bytes=32 << 20,
    failed_stream_is_400=True,
    error_phrase=error_phrase,
    short_bounds=True,
)
_MODEL_FOLDER = "$$TRITON_MODEL_DIRECTORY"
_VERSION = re.compile(r"0|[1-9][0-9]*")
_TRITON_ONLY_FILES = (*BACKENDS["tensorflow"].files, *BACKENDS["tensorrt"].files)


@dataclass(frozen=True)
class TritonLayout:
    """It takes the folders that can only be Triton's; with `takes_all`, every folder."""

    takes_all: bool = False
    auto_complete: bool = True
    default_max_batch_size: int = 4
    config_name: str = ""
    dialect = DIALECT

    def alone(self) -> "TritonLayout":
        return TritonLayout(takes_all=True)

    def is_model(self, path: Path) -> bool:
        return not self.takes_all and path.is_dir() and _is_tritons(path)

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        if not (
            self.takes_all or _is_tritons(folder) or (config is not None and _versions(folder))
        ):
            return None
        file = folder / "configs" / f"{self.config_name}.pbtxt"
        file = file if self.config_name and file.is_file() else folder / FILE_NAME
        if config is None and file.exists():
            origin, given = str(file), read_config(file)
        elif config is None and not self.auto_complete:
            raise LoadError(f"{file} does not exist; add it, or leave auto-complete on")
        else:
            origin, given = str(folder), with_defaults(config or {})
        try:
            if config is not None:
                _check_given_environment(folder, given, file)
            return self._sources(folder, name, given)
        except LoadError as error:
            raise LoadError(f"{origin}: {error}") from None

    def _sources(self, folder: Path, name: str, config: Config) -> list[ModelSource]:
        if config["name"] not in ("", name):
            raise LoadError(f"name is {config['name']!r}, but the folder is {name!r}; change one")
        config["name"] = name
        notes = tuple(check_supported(config))
        versions = _chosen(_versions(folder), config.get("version_policy", {}))
        if "ensemble_scheduling" in config or config["platform"] == "ensemble":
            ensemble = _ensemble(folder, config)
            settings = translation.settings(config)
            return [
                ModelSource(
                    name, each.name, ensemble, None, (folder,), settings, {}, DIALECT, notes
                )
                for each in versions
            ]
        backend = BACKENDS[choose_backend(config, versions[0])]
        file_in(folder, config["default_model_filename"], "default_model_filename")
        options = {
            "config": (complete := fill_in(config)),
            "auto_complete": self.auto_complete,
            "default_max_batch_size": self.default_max_batch_size,
        }
        # Each worker's threads depend on their number.
        settings = {"instances": len(instances(complete))}
        if environment := _environment(folder, config):
            settings["environment"] = str(environment)
        return [
            ModelSource(
                name, v.name, backend.adapter, v, (v, folder), settings, options, DIALECT, notes
            )
            for v in versions
        ]


def _environment(folder: Path, config: Config) -> Path | None:
    """As in Triton, a relative path starts in the server's working folder."""
    given = parameter(config, "EXECUTION_ENV_PATH")
    if not given or config["backend"] != "python":
        return None
    if (toml := folder / "model.toml").is_file():
        options = tomllib.loads(read_text(toml)).get("options", {})
        if options.get("ignore_execution_env"):
            return None
    return Path(given.replace(_MODEL_FOLDER, str(folder))).absolute()


def _check_given_environment(folder: Path, config: Config, file: Path) -> None:
    """A load call's config must not be able to run any program on the machine."""
    given = parameter(config, "EXECUTION_ENV_PATH")
    if given and not (
        file.exists() and given == parameter(read_config(file), "EXECUTION_ENV_PATH")
    ):
        parts = Path(given).parts
        if parts[:1] != (_MODEL_FOLDER,) or ".." in parts:
            raise LoadError(
                f"in a load call, EXECUTION_ENV_PATH must lie in {_MODEL_FOLDER}, "
                f"or be the one in {FILE_NAME}"
            )


def _is_tritons(folder: Path) -> bool:
    if (folder / FILE_NAME).exists():
        return True
    for version in _versions(folder)[-1:]:
        code = version / "model.py"
        if code.is_file():
            return bool(re.search(rb"(?m)^class TritonPythonModel\b", code.read_bytes()))
        return any((version / file).exists() for file in _TRITON_ONLY_FILES)
    return False


def _versions(folder: Path) -> list[Path]:
    found = (each for each in folder.iterdir() if _VERSION.fullmatch(each.name) and each.is_dir())
    return sorted(found, key=lambda each: int(each.name))


def _chosen(versions: list[Path], policy: Config) -> list[Path]:
    if not versions:
        raise LoadError("there is no version folder; add one named 1 (empty, for an ensemble)")
    if "all" in policy:
        return versions
    if "specific" in policy:
        wanted = policy["specific"]["versions"]
        chosen = [each for each in versions if int(each.name) in wanted]
    else:
        chosen = versions[::-1][: policy.get("latest", {"num_versions": 1})["num_versions"]][::-1]
    if not chosen:
        present = ", ".join(each.name for each in versions)
        raise LoadError(f"version_policy chooses none of the versions there are: {present}")
    return chosen


def _ensemble(folder: Path, given: Config) -> Ensemble:
    scheduling = given.get("ensemble_scheduling", {})
    if not scheduling.get("step") or given["platform"] not in ("", "ensemble") or given["backend"]:
        raise LoadError('an ensemble needs platform: "ensemble", no backend, and at least one step')
    for field in ("instance_group", "optimization", "model_warmup"):
        if given.get(field):
            raise LoadError(f"an ensemble takes no {field}; set it on the models of its steps")
    config = fill_in(given | {"platform": "ensemble"})
    check_complete(config)
    for entry in config["input"] + config["output"]:
        if "reshape" in entry:
            raise LoadError(
                f"{entry['name']!r}: an ensemble cannot reshape; do it in a step's config"
            )
    steps = []
    for step in scheduling["step"]:
        if step["model_namespace"] or not step["model_name"] or not step["output_map"]:
            raise LoadError(
                "each step needs a model_name and an output_map, and no model_namespace"
            )
        version = "" if step["model_version"] == -1 else str(step["model_version"])
        if version == "0":
            raise LoadError(f"step {step['model_name']!r} needs a model_version; -1 is the latest")
        steps.append(Step(step["model_name"], version, step["input_map"], step["output_map"]))
    return Ensemble(
        translation.specs(config, "input"),
        translation.specs(config, "output"),
        tuple(steps),
        scheduling["max_inflight_requests"],
        translation.labels(config, folder),
        config,
    )
