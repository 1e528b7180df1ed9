"""A named array."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from kserve_v2 import Datatype
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton.pb_utils import dlpack
from kserve_v2_adapters.servers.triton.pb_utils.arguments import (
    several,
    text,
)
from kserve_v2_adapters.servers.triton.pb_utils.datatypes import NUMBERS, as_bytes
from kserve_v2_adapters.servers.triton.pb_utils.errors import TritonModelException

_BF16 = Datatype.BF16.dtype


class Tensor:
    __slots__ = ("_array", "_name")

    def __init__(self, name: str, numpy_array: Array) -> None:
        name = text("a tensor's name", name)
        if not isinstance(numpy_array, np.ndarray | np.generic):
            kind = type(numpy_array).__name__
            raise TypeError(f"tensor {name!r} needs a numpy array, not {kind}")
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        if numpy_array.dtype.kind in "cmM":
            raise TritonModelException(f"tensor {name!r}: no datatype holds {numpy_array.dtype}")
        self._name, self._array = name, np.asarray(numpy_array)

    @staticmethod
    def from_dlpack(name: str, dlpack_tensor: Any) -> "Tensor":
        return Tensor(name, dlpack.from_exporter(dlpack_tensor))

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        if self._array.dtype == _BF16:
            raise TritonModelException(
                "Tensor dtype is BF16 and cannot be converted to NumPy. "
                "Use to_dlpack() and from_dlpack() instead."
            )
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return NUMBERS[Datatype.of(self._array.dtype)]

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return dlpack.to_capsule(self._array)

    def __dlpack__(self, **_: Any) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU


def tensor_list(given: Collection[Any] | None, what: str) -> list[Tensor]:
    tensors = several(what, given)
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TritonModelException(f"{what} must hold Tensors, not {type(each).__name__}")
    return tensors


def arrays_of(tensors: Iterable[Tensor]) -> Tensors:
    return {
        t._name: as_bytes(t._array) if t._array.dtype.kind in "OSUT" else t._array for t in tensors
    }


def tensors_of(arrays: Tensors) -> list[Tensor]:
    return [Tensor(name, array) for name, array in arrays.items()]


def named(tensors: Iterable[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor._name == name:
            return tensor
    return None
