"""A named array."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kserve_v2 import Datatype
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton.pb_utils import dlpack
from kserve_v2_adapters.servers.triton.pb_utils.datatypes import NUMBERS, as_bytes
from kserve_v2_adapters.servers.triton.pb_utils.errors import TritonModelException


class Tensor:
    __slots__ = ("_array", "_name")

    def __init__(self, name: str, numpy_array: Array) -> None:
        if not isinstance(name, str) or not name:
            raise TritonModelException(f"a tensor's name must be a non-empty string, got {name!r}")
        if not isinstance(numpy_array, np.ndarray | np.generic):
            kind = type(numpy_array).__name__
            raise TypeError(f"tensor {name!r} needs a numpy array, not {kind}")
        if numpy_array.dtype.kind in "cmM":
            raise TritonModelException(f"tensor {name!r}: no datatype holds {numpy_array.dtype}")
        self._name, self._array = name, np.asarray(numpy_array)

    @staticmethod
    def from_dlpack(name: str, dlpack_tensor: Any) -> "Tensor":
        return Tensor(name, dlpack.from_exporter(dlpack_tensor))

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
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


def tensor_list(given: Iterable[Any], what: str) -> list[Tensor]:
    tensors = list(given)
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
