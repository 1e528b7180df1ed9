"""A tensor's elements: a list to the runtime, and an array for as long as nobody looks."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic_core import core_schema

Array = NDArray[Any]


def list_with_nulls(array: Array) -> list[Any]:
    """The elements, with None for NaN."""
    if array.dtype.kind == "f" and (missing := np.isnan(array)).any():
        array = array.astype(object)
        array[missing] = None
    elements: list[Any] = array.tolist()
    return elements


class TensorData:
    __slots__ = ("_as_list", "_root", "array")

    array: Array | None  # flat; None once there is a list, which the runtime may change
    _as_list: Callable[[Array], list[Any]]

    def __init__(self, root: Any) -> None:
        self.root = root

    @classmethod
    def of(cls, array: Array, as_list: Callable[[Array], list[Any]] = list_with_nulls) -> Self:
        """Hold an array of numbers. `as_list` makes the list, if one is ever needed."""
        data = cls(None)
        data.array, data._as_list = array.reshape(-1), as_list
        return data

    @property
    def root(self) -> Any:
        if self.array is not None:
            self.root = self._as_list(self.array)
        return self._root

    @root.setter
    def root(self, elements: Any) -> None:
        self.array = None
        if isinstance(elements, TensorData):
            elements = elements.root
        elif isinstance(elements, tuple | range | set | Iterator):
            elements = list(elements)
        elif isinstance(elements, np.ndarray) and elements.ndim:
            if elements.ndim == 1 and elements.dtype.kind in "biuf":
                self.array, self._as_list = elements.copy(), np.ndarray.tolist
            else:
                elements = list(elements)
        self._root = elements

    def model_dump(self, **options: Any) -> Any:
        return self.root

    def __iter__(self) -> Iterator[Any]:
        elements: Iterator[Any] = iter(self.root)
        return elements

    def __getitem__(self, index: Any) -> Any:
        return self.root[index]

    def __len__(self) -> int:
        return len(self._root if self.array is None else self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorData) and bool(self.root == other.root)

    def __repr__(self) -> str:
        return f"TensorData(root={self.root!r})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self.array
        if array is None or (array.dtype.kind == "f" and dtype is None and array.itemsize < 8):
            return np.array(self.root, dtype)
        if dtype is None and array.dtype.kind in "iu" and array.max(initial=0) < 2**63:
            dtype = np.int64  # as numpy reads a list of Python's integers
        return np.array(array, dtype)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            lambda value: value if isinstance(value, cls) else cls(value),
            core_schema.any_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(elements_of),
        )


def elements_of(data: Any) -> Any:
    """What a tensor's `data` holds. A runtime may have assigned a plain list to the field."""
    return data.root if isinstance(data, TensorData) else data
