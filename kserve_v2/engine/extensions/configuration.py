"""A model's configuration, as the model configuration extension reports it."""

from typing import Any

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.protocol.model_config import config_from_json, config_type
from kserve_v2.protocol.specs import TensorSpec


def model_config(model: ServedModel) -> Any:
    """The layout's own, or else one that says the same as the model's specs and settings."""
    config = config_from_json(model.description.config or _derived(model))
    config.name = model.name
    if model.signature.streaming:
        config.model_transaction_policy.decoupled = True
    return config


def _derived(model: ServedModel) -> dict[str, Any]:
    signature, settings = model.signature, model.description.settings

    def tensor(spec: TensorSpec) -> dict[str, Any]:
        dims = spec.shape[1:] if settings.max_batch_size else spec.shape
        return {"name": spec.name, "data_type": config_type(spec.datatype), "dims": list(dims)}

    config: dict[str, Any] = {
        "platform": signature.platform,
        "version_policy": {"all": {}},
        "max_batch_size": min(settings.max_batch_size, (1 << 31) - 1),
        "input": [tensor(spec) | {"optional": spec.optional} for spec in signature.inputs],
        "output": [tensor(spec) for spec in signature.outputs],
        "instance_group": [{"name": model.name, "kind": "KIND_MODEL", "count": settings.instances}],
    }
    if settings.sequences:
        idle = int(settings.sequence_idle_ms * 1000)
        config["sequence_batching"] = {"max_sequence_idle_microseconds": idle}
    elif settings.max_batch_size and settings.merge_requests:
        config["dynamic_batching"] = {
            "preferred_batch_size": list(settings.preferred_batch_sizes),
            "max_queue_delay_microseconds": int(settings.max_delay_ms * 1000),
            "priority_levels": settings.priority_levels,
            "default_priority_level": settings.level_of(0),
        }
    if settings.response_cache:
        config["response_cache"] = {"enable": True}
    return config
