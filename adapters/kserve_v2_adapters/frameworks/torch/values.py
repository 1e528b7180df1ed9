"""Converts between numpy arrays and what a PyTorch program takes and returns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kserve_v2 import Datatype, LoadError
from kserve_v2_adapters.common.tensors import Array, bad_input, quoted

# The plain numbers that a program may take, by the names of their types.
NUMBERS = {"bool": Datatype.BOOL, "int": Datatype.INT64, "float": Datatype.FP64}


def datatype_of(name: str, dtype: Any) -> Datatype:
    for datatype in Datatype:
        if str(dtype) == f"torch.{datatype.dtype.name}":
            return datatype
    raise LoadError(
        f"tensor {quoted(name)} has the type {dtype}, which the protocol cannot carry; "
        "convert it inside forward"
    )


def to_number(name: str, array: Array, kind: str) -> Any:
    kinds = {"bool": ("bool",), "int": ("integer",), "float": ("integer", "float")}[kind]
    if array.size != 1 or Datatype.of(array.dtype).kind not in kinds:
        got = f"{Datatype.of(array.dtype)} {list(array.shape)}"
        raise bad_input(name, f"the model takes one {kind}, got {got}")
    return float(array.item()) if kind == "float" else array.item()


def to_array(name: str, value: Any) -> Array:
    import torch

    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        # A copy, since the module may keep the tensor and write to it in its next call.
        if tensor.dtype is torch.bfloat16:
            return np.array(tensor.view(torch.int16).numpy()).view(Datatype.BF16.dtype)
        return np.array(tensor.numpy(force=True))
    array = np.asarray(value)
    if array.dtype.kind == "U":
        texts = [each.encode() for each in np.array(value, object).flat]
        return np.array(texts, object).reshape(array.shape)
    if array.dtype.hasobject:
        raise TypeError(f"output {quoted(name)} is a {type(value).__name__}; return tensors")
    return array


def named_leaves(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Dicts and named tuples name their parts; others are `output`, or `output_0` and so on."""
    if isinstance(result, Mapping) or hasattr(result, "_asdict"):
        for key, part in (result if isinstance(result, Mapping) else result._asdict()).items():
            yield from named_leaves(part, f"{name}_{key}" if name else str(key))
    elif isinstance(result, tuple) or (isinstance(result, list) and not _is_plain(result)):
        for index, part in enumerate(result):
            yield from named_leaves(part, f"{name or 'output'}_{index}")
    else:
        yield name or "output", result


def _is_plain(values: list[Any]) -> bool:
    """Whether a list holds texts or numbers, and so is one tensor."""
    return all(
        _is_plain(each) if isinstance(each, list) else isinstance(each, str | int | float)
        for each in values
    )
