"""The inputs that the server adds to a sequence's requests: controls, and implicit state."""

from pathlib import Path
from typing import Any

import numpy as np

from kserve_v2 import Datatype, InvalidRequest, LoadError
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton.config_file import FLAG_TYPES, Config, datatype_of
from kserve_v2_adapters.servers.triton.samples import from_file, zeros

_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


class SequenceInputs:
    def __init__(self, config: Config, folder: Path) -> None:
        batching = config["sequence_batching"]
        self.by_slot = "oldest" not in batching and not batching["iterative_sequence"]
        self._rows = (1,) if config["max_batch_size"] else ()
        # Each has its input's name, its kind, its datatype, and its values for false and true.
        self._controls = [
            (entry["name"], *_control(entry["name"], control))
            for entry in batching["control_input"]
            for control in entry["control"]
        ]
        self.has_text_ids = any(each[2] is Datatype.BYTES for each in self._controls)
        self._first = {
            state["input_name"]: _first_value(state, folder) for state in batching["state"]
        }
        self.state_inputs = {
            state["output_name"]: state["input_name"] for state in batching["state"]
        }

    def controls(self, id: int | str, start: bool, end: bool, ready: bool = True) -> Tensors:
        flags, inputs = {"START": start, "END": end, "READY": ready}, {}
        for name, kind, datatype, values in self._controls:
            value = _as_id(id, datatype) if kind == "CORRID" else values[flags[kind]]
            inputs[name] = np.array([value], datatype.dtype).reshape(*self._rows, 1)
        return inputs

    def states(self, kept: dict[str, Any]) -> Tensors:
        return {
            name: (kept[name] if name in kept else first.reshape(self._rows + first.shape)).copy()
            for name, first in self._first.items()
        }

    def keep(self, returned: Tensors, kept: dict[str, Any]) -> None:
        for output, name in self.state_inputs.items():
            if output in returned:
                kept[name] = np.array(returned[output])


def _control(name: str, control: Config) -> tuple[str, Datatype, list[Any]]:
    kind = control["kind"].removeprefix("CONTROL_SEQUENCE_")
    given = [field for field in FLAG_TYPES if control[field]]
    if kind == "CORRID":
        if control["data_type"] not in _ID_TYPES:
            raise LoadError(f"control_input {name!r} needs a data_type: {', '.join(_ID_TYPES)}")
        return kind, datatype_of(control), []
    if len(given) != 1 or len(control[given[0]]) != 2:
        raise LoadError(
            f"control_input {name!r} needs two values in one of {', '.join(FLAG_TYPES)}"
        )
    return kind, FLAG_TYPES[given[0]], control[given[0]]


def _as_id(id: int | str, datatype: Datatype) -> int | bytes:
    if datatype is Datatype.BYTES:
        if isinstance(id, str) or not id:
            return str(id or "").encode()
    elif isinstance(id, int) and id <= np.iinfo(datatype.dtype).max:
        return id
    wanted = "a string" if datatype is Datatype.BYTES else f"a number that fits {datatype}"
    raise InvalidRequest(f'this model needs "sequence_id" to be {wanted}')


def _first_value(state: Config, folder: Path) -> Array:
    if state["data_type"] == "TYPE_INVALID" or not state["input_name"] or not state["output_name"]:
        raise LoadError("each state needs an input_name, an output_name and a data_type")
    if not state["initial_state"]:
        return zeros(datatype_of(state), tuple(map(abs, state["dims"])))
    first, *others = state["initial_state"]
    dims = first["dims"]
    fits = len(dims) == len(state["dims"]) and all(
        size >= 0 and wanted in (size, -1) for size, wanted in zip(dims, state["dims"], strict=True)
    )
    if others or not fits or first["data_type"] != state["data_type"]:
        raise LoadError(
            f"state {state['input_name']!r} takes one initial_state, "
            f"with its data_type and with fixed dims that fit {state['dims']}"
        )
    if "data_file" in first:
        return from_file(folder / "initial_state", first["data_file"], "data_file", first)
    return zeros(datatype_of(first), tuple(dims))
