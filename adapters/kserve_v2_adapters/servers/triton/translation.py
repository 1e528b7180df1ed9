"""A config in our own terms: specs, settings and labels."""

import math
from pathlib import Path
from typing import Any

from kserve_v2 import TensorSpec
from kserve_v2.plugins import read_text
from kserve_v2_adapters.servers.triton.config_file import Config, datatype_of, file_in

# Triton's queue has no bound unless it is given one. Ours always has, in bytes too.
_UNBOUNDED_QUEUE = 65_536


def specs(config: Config, side: str) -> tuple[TensorSpec, ...]:
    rows = [-1] if config["max_batch_size"] else []
    return tuple(
        TensorSpec(
            entry["name"],
            datatype_of(entry),
            rows + entry["dims"],
            optional=entry.get("optional", False),
            ragged=entry.get("allow_ragged_batch", False),
        )
        for entry in config[side]
    )


def labels(config: Config, folder: Path) -> dict[str, list[str]]:
    return {
        entry["name"]: read_text(file_in(folder, name, "label_filename")).split("\n")
        for entry in config["output"]
        if (name := entry["label_filename"])
    }


def settings(config: Config) -> dict[str, Any]:
    common = {
        "max_batch_size": config["max_batch_size"],
        "merge_requests": False,
        "oversize": "refuse",
        "timeout_ms": 0,
        "response_cache": config.get("response_cache", {}).get("enable", False),
        **_queue({}),
    }
    if batching := config.get("dynamic_batching"):
        own = batching["priority_queue_policy"] if batching["priority_levels"] else {}
        return common | {
            **_merging(batching),
            **_queue(batching.get("default_queue_policy", {})),
            "priority_levels": batching["priority_levels"],
            "default_priority": batching["default_priority_level"],
            "priority_queues": {level: _queue(policy) for level, policy in own.items()},
        }
    if sequences := config.get("sequence_batching"):
        return common | _sequences(sequences, max(config["max_batch_size"], 1))
    return common


def _merging(batching: Config) -> dict[str, Any]:
    return {
        "merge_requests": True,
        "max_delay_ms": batching["max_queue_delay_microseconds"] / 1000,
        "preferred_batch_sizes": batching["preferred_batch_size"],
    }


def _queue(policy: Config) -> dict[str, Any]:
    timeout = policy.get("default_timeout_microseconds", 0)
    return {
        "max_queue_size": policy.get("max_queue_size") or _UNBOUNDED_QUEUE,
        "queue_timeout_ms": timeout / 1000,
        "on_queue_timeout": "delay" if policy.get("timeout_action") == "DELAY" else "refuse",
        "allow_timeout_override": bool(timeout and policy["allow_timeout_override"]),
    }


def _sequences(sequences: Config, rows: int) -> dict[str, Any]:
    chosen = {
        "merge_requests": True,
        # The steps of an iterative sequence are all one request.
        "sequences": not sequences["iterative_sequence"],
        "max_sequences": rows,
        "sequence_idle_ms": sequences["max_sequence_idle_microseconds"] / 1000,
    }
    if oldest := sequences.get("oldest"):
        return (
            chosen | _merging(oldest) | {"max_sequences": oldest["max_candidate_sequences"] or rows}
        )
    direct = sequences.get("direct", {})
    if least := math.ceil(round(direct.get("minimum_slot_utilization", 0) * rows, 4)):
        chosen["max_delay_ms"] = direct["max_queue_delay_microseconds"] / 1000
        chosen["preferred_batch_sizes"] = list(range(min(least, rows), rows + 1))
    return chosen
