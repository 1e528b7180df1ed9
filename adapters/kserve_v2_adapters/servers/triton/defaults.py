"""Fills in what Triton fills in, since models and clients read the result."""

import os
from importlib.metadata import distributions
from pathlib import Path

from kserve_v2 import LoadError, ServerHandle
from kserve_v2_adapters.servers.triton.config_file import Config, with_defaults

_ONNX_CPU_INSTANCES = 2


def fill_in(given: Config, server: ServerHandle | None = None) -> Config:
    config = with_defaults(given, server)
    config["version_policy"] = config.get("version_policy") or {"latest": {"num_versions": 1}}
    sequences = config.get("sequence_batching", {})
    for batching in (config.get("dynamic_batching"), sequences.get("oldest")):
        if batching and not batching["preferred_batch_size"] and config["max_batch_size"] > 0:
            batching["preferred_batch_size"] = [config["max_batch_size"]]
    if sequences and not sequences["max_sequence_idle_microseconds"]:
        sequences["max_sequence_idle_microseconds"] = 1_000_000
    if "ensemble_scheduling" not in config:
        optimization = config.setdefault("optimization", {})
        for field in ("input_pinned_memory", "output_pinned_memory"):
            optimization.setdefault(field, {"enable": True})
        groups = config["instance_group"] or [{"name": config["name"]}]
        config["instance_group"] = with_defaults({"instance_group": groups}, server)[
            "instance_group"
        ]
        for index, group in enumerate(config["instance_group"]):
            _fill_in_group(config, group, index)
    return with_defaults(config, server)


def _fill_in_group(config: Config, group: Config, index: int) -> None:
    gpus = _visible_gpus()
    group["name"] = group["name"] or f"{config['name']}_{index}"
    has_them = bool(gpus) and set(group["gpus"]) <= set(gpus)
    if group["kind"] == "KIND_AUTO":
        group["kind"] = "KIND_GPU" if has_them and _can_use_gpus(config) else "KIND_CPU"
    elif group["kind"] == "KIND_GPU" and not has_them:
        raise LoadError(
            f"instance_group asks for KIND_GPU{group['gpus'] or ''}, but this machine has "
            f"{len(gpus)} GPUs; set kind: KIND_CPU, or KIND_AUTO to use one where there is one"
        )
    group["gpus"] = (group["gpus"] or gpus) if group["kind"] == "KIND_GPU" else []
    if group["count"] < 1:
        doubled = config["backend"] == "onnxruntime" and group["kind"] == "KIND_CPU"
        group["count"] = _ONNX_CPU_INSTANCES if doubled else 1


def _can_use_gpus(config: Config) -> bool:
    """An ONNX model on KIND_GPU fails to load with the CPU's build of the runtime."""
    return config["backend"] != "onnxruntime" or any(distributions(name="onnxruntime-gpu"))


def _visible_gpus() -> list[int]:
    count = len(list(Path("/dev").glob("nvidia[0-9]*")))
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None:
        count = min(count, sum(each.strip() not in ("", "-1") for each in chosen.split(",")))
    return list(range(count))


def instances(config: Config) -> list[tuple[str, str, int]]:
    """The name, kind and device of each instance that takes requests."""
    found = [
        (f"{group['name']}_{number}", group["kind"].removeprefix("KIND_"), device)
        for group in config["instance_group"]
        if not group["passive"]
        for number in range(group["count"])
        for device in group["gpus"] or [0]
    ]
    if not found:
        raise LoadError("every instance_group is passive; add one that takes requests")
    return found
