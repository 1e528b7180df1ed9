"""The config that `auto_complete_config` may add to, and look-ups in a parsed one."""

import json
from typing import Any

from kserve_v2_adapters.servers.triton.config_file import Config, is_decoupled

_KEYS = {
    "input": ("name", "data_type", "dims", "optional"),
    "output": ("name", "data_type", "dims"),
}


class ModelConfig:
    """What the file says stands: a clash with it is a ValueError."""

    def __init__(self, model_config_json: str) -> None:
        self._config: Config = json.loads(model_config_json)

    def as_dict(self) -> Config:
        return self._config

    def __str__(self) -> str:
        return json.dumps(self._config)

    def add_input(self, input: Config) -> None:
        self._add("input", input)

    def add_output(self, output: Config) -> None:
        self._add("output", output)

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (given := self._config["max_batch_size"]) > max_batch_size:
            raise ValueError(f"the config's max_batch_size is {given}, above {max_batch_size}")
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for other in ("sequence_batching", "ensemble_scheduling"):
            if other in self._config:
                raise ValueError(f"the config has {other}, so it cannot have dynamic_batching")
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        _check_keys("a transaction policy", transaction_policy_dict, ("decoupled",))
        policy = self._config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise ValueError(f"the config sets {key} to {policy[key]}, not to {value}")

    def _add(self, side: str, tensor: Config) -> None:
        _check_keys(f"an {side}", tensor, _KEYS[side])
        for key in _KEYS["output"]:
            if key not in tensor:
                raise ValueError(f"an {side} needs the key {key!r}")
        entry = _by_name(self._config, side, tensor["name"])
        if entry is None:
            self._config[side].append(entry := {})
        for key, value in {**tensor, "dims": list(tensor["dims"])}.items():
            if entry.get(key, value) not in (value, [], "TYPE_INVALID"):
                raise ValueError(
                    f"{side} {tensor['name']!r} has {key} {entry[key]} in the config, not {value}"
                )
            entry[key] = value


def _check_keys(what: str, given: Config, known: tuple[str, ...]) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"{what} has the key {key!r}, but takes only {', '.join(known)}")


def _by_name(config: Config, side: str, name: str) -> Config | None:
    return next((entry for entry in config.get(side, ()) if entry["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Any:
    return _by_name(model_config, "input", name)


def get_output_config_by_name(model_config: Config, name: str) -> Any:
    return _by_name(model_config, "output", name)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return is_decoupled(model_config)
