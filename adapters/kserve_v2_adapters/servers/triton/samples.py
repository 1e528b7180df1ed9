"""The tensors that a config describes by their contents: warm-up inputs and first states."""

import math
import struct
from pathlib import Path

import numpy as np

from kserve_v2 import Datatype, LoadError
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton.config_file import Config, datatype_of, read_bytes


def zeros(datatype: Datatype, shape: tuple[int, ...]) -> Array:
    return np.full(shape, b"" if datatype is Datatype.BYTES else 0, datatype.dtype)


def from_file(folder: Path, name: str, field: str, entry: Config) -> Array:
    """The file holds one row, in the binary extension's encoding."""
    raw, datatype, shape = read_bytes(folder, name, field), datatype_of(entry), entry["dims"]
    count = math.prod(shape)
    try:
        if datatype is Datatype.BYTES:
            return np.array(split_elements(raw)[:count], object).reshape(shape)
        return np.frombuffer(raw, datatype.dtype, count).reshape(shape)
    except (ValueError, struct.error):
        raise LoadError(
            f"{field} {folder / name} is too short for {entry['data_type']} {shape}"
        ) from None


def split_elements(raw: bytes) -> list[bytes]:
    elements: list[bytes] = []
    position = 0
    while position < len(raw):
        (size,) = struct.unpack_from("<I", raw, position)
        elements += struct.unpack_from(f"{size}s", raw, position + 4)
        position += 4 + size
    return elements


def warm_up_calls(config: Config, folder: Path) -> list[list[Tensors]]:
    """A sample of N rows is N requests of one."""
    calls, most = [], config["max_batch_size"]
    for sample in config["model_warmup"]:
        what, size = f"model_warmup {sample['name']!r}", sample["batch_size"]
        if size > max(most, 1):
            raise LoadError(f"{what} has batch_size {size}, but max_batch_size is {most}")
        for entry in config["input"]:
            if not entry["optional"] and entry["name"] not in sample["inputs"]:
                raise LoadError(f"{what} lacks the input {entry['name']!r}; add it")
        inputs = {
            name: _warm_up_input(what, each, folder) for name, each in sample["inputs"].items()
        }
        row = {name: array[None] for name, array in inputs.items()} if most else inputs
        calls += [[row] * max(size, 1)] * max(sample["count"], 1)
    return calls


def _warm_up_input(what: str, entry: Config, folder: Path) -> Array:
    if entry["data_type"] == "TYPE_INVALID" or any(size < 0 for size in entry["dims"]):
        raise LoadError(f"{what}: each input needs a data_type, and dims with no -1")
    datatype, shape = datatype_of(entry), tuple(entry["dims"])
    if "input_data_file" in entry:
        return from_file(folder / "warmup", entry["input_data_file"], "input_data_file", entry)
    if "random_data" not in entry or datatype is Datatype.BYTES:
        return zeros(datatype, shape)
    # Random bits would be NaN at times, and indices out of any range.
    values = np.random.default_rng(0).random(shape)
    return np.asarray(values if datatype.kind == "float" else values.round()).astype(datatype.dtype)
