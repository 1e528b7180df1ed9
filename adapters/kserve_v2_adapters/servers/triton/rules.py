"""What a config must satisfy, and what in it has no effect here."""

import math

from kserve_v2 import LoadError
from kserve_v2_adapters.servers.triton.backends import BACKENDS
from kserve_v2_adapters.servers.triton.config_file import Config, is_decoupled

_REFUSED = {
    "model_repository_agents": "do the agents' work before the server starts, and remove it",
    "model_operations": "load the operators in a Python model",
}
_NO_EFFECT = ("cc_model_filenames", "model_metrics")
_SPEED_ONLY = ("cuda", "priority", "gather_kernel_buffer_threshold", "eager_batching")


def check_supported(config: Config) -> list[str]:
    """Refuses what could change results and is not done. Returns notes on the rest."""
    for field, alternative in _REFUSED.items():
        if any(config.get(field, {}).values()):
            raise LoadError(f"{field} is not supported; {alternative}")
    if config["runtime"] not in ("", *(f"libtriton_{name}.so" for name in BACKENDS)):
        raise LoadError(f'runtime {config["runtime"]!r} is not supported; use backend: "python"')
    for entry in config["input"] + config["output"]:
        if entry["is_shape_tensor"] or entry["is_non_linear_format_io"]:
            raise LoadError(f"{entry['name']!r} is a TensorRT kind of tensor; make it a plain one")
    groups, optimization = config["instance_group"], config.get("optimization", {})
    ignored = [field for field in _NO_EFFECT if config.get(field)]
    ignored += [
        f"optimization.{field}"
        for field in _SPEED_ONLY
        if optimization.get(field) not in (None, 0, "PRIORITY_DEFAULT")
    ]
    ignored += [
        f"instance_group.{field}"
        for field in ("rate_limiter", "host_policy", "profile", "secondary_devices")
        if any(group.get(field) for group in groups)
    ]
    notes = [f"{field} has no effect here, and none on results" for field in ignored]
    if any(group["passive"] for group in groups):
        notes.append("passive instances are not started, as they would get no requests")
    return notes


def check_complete(config: Config) -> None:
    """Holds the config against Triton's own rules, once auto-complete has had its turn."""
    most = config["max_batch_size"]
    if most < 0:
        raise LoadError(f"max_batch_size is {most}; use 0 for no batch dimension")
    if config["cc_model_filenames"] and any(each["gpus"] for each in config["instance_group"]):
        raise LoadError(
            "cc_model_filenames is not supported on a GPU; name the file in default_model_filename"
        )
    for side in ("input", "output"):
        names = [entry["name"] for entry in config[side]]
        for entry in config[side]:
            if not entry["name"] or names.count(entry["name"]) > 1:
                raise LoadError(f"each {side} needs a name of its own; got {entry['name']!r}")
            _check_tensor(f"{side} {entry['name']!r}", entry, most)
    if batching := config.get("dynamic_batching"):
        _check_batching(batching, most)
    if oldest := config.get("sequence_batching", {}).get("oldest"):
        _check_preferred(oldest, most)
    is_cached = config.get("response_cache", {}).get("enable")
    if is_cached and (is_decoupled(config) or "sequence_batching" in config):
        raise LoadError("response_cache is not for decoupled or sequence models; remove it")


def _check_tensor(what: str, entry: Config, most: int) -> None:
    if not str(entry["data_type"]).startswith("TYPE_") or entry["data_type"] == "TYPE_INVALID":
        raise LoadError(f"{what} needs a data_type, like TYPE_FP32")
    dims = entry["dims"]
    shape = entry.get("reshape", {}).get("shape", dims)
    if not dims or any(size < -1 or not size for size in dims + shape):
        raise LoadError(f"{what} needs dims, each 1 or more, or -1 for any size; got {dims}")
    if not shape and not most:
        raise LoadError(f"{what}: an empty reshape needs a max_batch_size above 0")
    if _runs(dims) != _runs(shape):
        raise LoadError(f"{what}: dims {dims} and reshape {shape} must hold as many elements")


def _runs(dims: list[int]) -> list[int]:
    """The elements before, between and after the free dimensions."""
    cuts = [-1, *(axis for axis, size in enumerate(dims) if size == -1), len(dims)]
    return [math.prod(dims[cuts[i] + 1 : cuts[i + 1]]) for i in range(len(cuts) - 1)]


def _check_preferred(batching: Config, most: int) -> None:
    for size in batching["preferred_batch_size"]:
        if not 0 < size <= max(most, 1):
            raise LoadError(f"preferred_batch_size {size} must be from 1 to max_batch_size, {most}")


def _check_batching(batching: Config, most: int) -> None:
    _check_preferred(batching, most)
    levels, own = batching["priority_levels"], batching["priority_queue_policy"]
    for level in [batching["default_priority_level"], *map(int, own)] if levels else ():
        if not 0 < level <= levels:
            raise LoadError(
                f"default_priority_level and the keys of priority_queue_policy must be from 1 to "
                f"priority_levels, {levels}; got {level}"
            )
    policies = [batching.get("default_queue_policy", {}), *own.values()]
    delays = any(policy.get("timeout_action") == "DELAY" for policy in policies)
    if batching["preserve_ordering"] and (levels > 1 or delays):
        raise LoadError("preserve_ordering does not go with priority levels or DELAY; remove one")
