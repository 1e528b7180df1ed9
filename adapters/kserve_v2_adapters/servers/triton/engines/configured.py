"""What a model config says about the tensors that a model sees, and about its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kserve_v2 import LoadError, TensorSpec
from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.triton.config_file import BOOLEANS, FLAG_TYPES, Config, data_type


@dataclass(frozen=True)
class ConfigTensor:
    """A tensor as the model sees it: reshaped, and with the batch dimension."""

    name: str
    data_type: str | None
    shape: tuple[int, ...] | None = None  # None: the config does not settle it
    optional: bool = False

    def check(self, side: str, spec: TensorSpec, has_rank: bool = True) -> None:
        """Hold it against the model's own tensor."""
        where, wanted = f"{side} {quoted(self.name)}", data_type(spec.datatype)
        if self.data_type and self.data_type != wanted:
            raise LoadError(
                f"{where} is {self.data_type} in config.pbtxt, but {wanted} in the model; "
                f"set its data_type to {wanted}"
            )
        if self.shape is None or not has_rank or (not spec.shape and self.shape == (1,)):
            return
        if len(self.shape) != len(spec.shape) or any(
            -1 not in sizes and sizes[0] != sizes[1]
            for sizes in zip(self.shape, spec.shape, strict=True)
        ):
            raise LoadError(
                f"{where} has the shape {list(self.shape)} by config.pbtxt, but "
                f"{list(spec.shape)} in the model; correct its dims, which leave out the first "
                "dimension if max_batch_size is above 0"
            )

    def check_rows(self, side: str, spec: TensorSpec, max_batch_size: int) -> None:
        fixed = self.shape is not None and spec.shape[:1] != (-1,)
        if max_batch_size and fixed and not (max_batch_size == 1 and spec.shape[:1] == (1,)):
            raise LoadError(
                f"max_batch_size is {max_batch_size}, but {side} {quoted(self.name)} has the shape "
                f"{list(spec.shape)} in the model; set max_batch_size to 0, or export the model "
                "with a free first dimension"
            )


def listed_tensors(config: Config, side: str) -> list[ConfigTensor]:
    """Those under `input` or under `output`."""
    scattered = {name for each in config.get("batch_output", ()) for name in each["target_name"]}
    tensors = []
    for entry in config.get(side, ()):
        is_free = entry.get("allow_ragged_batch") or entry.get("is_shape_tensor")
        is_free = is_free or (side == "output" and entry["name"] in scattered)
        shape = None if is_free or not entry.get("dims") else _shape(config, entry)
        tensors.append(
            ConfigTensor(entry["name"], _type(entry), shape, bool(entry.get("optional")))
        )
    return tensors


def server_inputs(config: Config) -> Iterator[ConfigTensor]:
    """The inputs that the server makes: for ragged batches, sequence controls and state."""
    for entry in config.get("batch_input", ()):
        yield from (ConfigTensor(name, _type(entry)) for name in entry["target_name"])
    for entry in config.get("sequence_batching", {}).get("control_input", ()):
        [control, *_] = entry.get("control") or [{}]
        flags = [data_type(kind) for key, kind in FLAG_TYPES.items() if control.get(key)]
        yield ConfigTensor(entry["name"], flags[0] if flags else _type(control))
    yield from _states(config, "input_name")


def state_outputs(config: Config) -> Iterator[ConfigTensor]:
    """Those that are not under `output` as well."""
    names = {entry["name"] for entry in config.get("output", ())}
    return (each for each in _states(config, "output_name") if each.name not in names)


def _states(config: Config, key: str) -> Iterator[ConfigTensor]:
    for entry in config.get("sequence_batching", {}).get("state", ()):
        shape = _shape(config, entry) if entry.get("dims") else None
        yield ConfigTensor(entry[key], _type(entry), shape)


def _type(entry: Config) -> str | None:
    written: str | None = entry.get("data_type")
    return None if written == "TYPE_INVALID" else written


def _shape(config: Config, entry: Config) -> tuple[int, ...]:
    dims = entry["reshape"].get("shape", ()) if "reshape" in entry else entry["dims"]
    return (-1, *dims) if config.get("max_batch_size") else tuple(dims)


class Parameters:
    """A config's `parameters`. It remembers which were never read."""

    def __init__(self, config: Config) -> None:
        given = config.get("parameters", {})
        self._unread = {key: value.get("string_value", "") for key, value in given.items()}

    def text(self, name: str) -> str | None:
        value: str | None = self._unread.pop(name, None)
        return value

    def flag(self, name: str) -> bool | None:
        if (text := self.text(name)) is None:
            return None
        if text.lower() not in BOOLEANS:
            raise LoadError(f'parameter "{name}" must be "true" or "false", got {quoted(text)}')
        return BOOLEANS[text.lower()]

    def number(self, name: str, kind: type, least: float, most: float) -> Any:
        if (text := self.text(name)) is None:
            return None
        try:
            if least <= (value := kind(text)) <= most:
                return value
        except ValueError:
            pass
        wanted = "a whole number" if kind is int else "a number"
        raise LoadError(
            f'parameter "{name}" must be {wanted} from {least} to {most}, got {quoted(text)}'
        )

    def notes(self) -> list[str]:
        return [f"parameter {quoted(name)} is ignored" for name in self._unread]
