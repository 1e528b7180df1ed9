"""What adapters share about tensors: their types, their specs and how faults in them are worded."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kserve_v2 import Datatype, InvalidRequest, ServingError, TensorSpec

Array: TypeAlias = NDArray[Any]
Tensors: TypeAlias = dict[str, Array]


class AnyShapeSpec(TensorSpec):
    """A spec whose shape only describes: a framework's word on a shape may be absent or wrong."""

    def fits(self, shape: tuple[int, ...]) -> bool:
        return True


def quoted(text: str, limit: int = 120) -> str:
    """A caller's text, short and escaped enough for a message."""
    return json.dumps(text[:limit], ensure_ascii=False) + ("..." if len(text) > limit else "")


def listed(names: Iterable[str], limit: int = 20) -> str:
    shown = list(names)
    return ", ".join(map(quoted, shown[:limit])) + (", ..." if len(shown) > limit else "") or "none"


def summary(error: object, limit: int = 300) -> str:
    """A framework's message, on one short line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


def bad_input(name: str, fault: str) -> InvalidRequest:
    return InvalidRequest(f"input {quoted(name)}: {fault}")


def bad_output(name: str, fault: str) -> ServingError:
    return ServingError(f"output {quoted(name)}: {fault}")


def bad_inputs(names: Iterable[str], fault: str) -> InvalidRequest:
    suspects = list(names)
    return InvalidRequest(f"input{'s' * (len(suspects) != 1)} {listed(suspects)}: {fault}")


def check_inputs(specs: Sequence[TensorSpec], inputs: Tensors) -> None:
    known = {spec.name: spec for spec in specs}
    for name, array in inputs.items():
        spec, datatype = known.get(name), Datatype.of(array.dtype)
        if spec is None:
            raise bad_input(name, f"no such input; the model takes {listed(known)}")
        if datatype is not spec.datatype:
            raise bad_input(name, f"the model takes {spec.datatype}, got {datatype}")
        if not spec.fits(array.shape):
            wanted, got = list(spec.shape), list(array.shape)
            raise bad_input(name, f"the model takes shape {wanted} (-1 is any size), got {got}")
    for spec in specs:
        if spec.name not in inputs and not spec.optional:
            raise bad_input(spec.name, f"it is missing; send it as {spec.datatype}")


def as_text(name: str, array: Array) -> Array:
    """A BYTES tensor with its bytes as `str`. Any other element, such as None, stays."""
    try:
        texts = [each.decode() if isinstance(each, bytes) else each for each in array.flat]
    except UnicodeDecodeError:
        raise bad_input(name, "the model takes text, but an element is not UTF-8") from None
    return np.fromiter(texts, object, array.size).reshape(array.shape)


def to_torch(name: str, array: Array) -> Any:
    import torch

    if array.dtype.hasobject:
        raise bad_input(name, "the model takes a tensor of numbers, got BYTES")
    array = np.require(array, requirements=("C", "W", "A"))
    if array.dtype == Datatype.BF16.dtype:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
