"""Joins callers' values for a batched function along an axis, and cuts its result."""

from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from kserve_v2 import InvalidRequest, ServingError


def size_of(value: Any, axis: int) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    shape = getattr(value, "shape", ())
    return shape[axis] if len(shape) > axis else None


def groups(values: list[Any], axis: int, limit: int) -> list[list[int]]:
    """The indexes of the values that can share a call."""
    found: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for index, value in enumerate(values):
        if (size := size_of(value, axis)) is None:
            raise InvalidRequest(f"the API is batchable; send a list, or an array with axis {axis}")
        form = form_of(value, axis)
        group, total = filling.get(form, ([], 0))
        if not group or total + size > limit:
            found.append(group := [])
            total = 0
        group.append(index)
        filling[form] = group, total + size
    return found


def join(values: list[Any], axis: int) -> Any:
    first = values[0]
    if len(values) == 1:
        return first
    if isinstance(first, list | tuple):
        return list(chain.from_iterable(values))
    if hasattr(first, "iloc"):
        import pandas

        return pandas.concat(values, axis=axis, ignore_index=axis == 0)
    if hasattr(first, "detach"):
        import torch

        return torch.cat(values, axis)
    return np.concatenate(values, axis)


def cut(result: Any, sizes: list[Any], axis: int) -> list[Any]:
    if (size := size_of(result, axis)) != sum(sizes):
        raise ServingError(
            f"a batched function must return a row for each row; it got {sum(sizes)}, "
            f"and returned {type(result).__name__ if size is None else size}"
        )
    spans = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    if isinstance(result, list | tuple):
        return [result[span] for span in spans]
    return [getattr(result, "iloc", result)[(slice(None),) * axis + (span,)] for span in spans]


def pieces(value: Any, axis: int, limit: int) -> list[Any]:
    """The value, cut so that no part is above the limit."""
    whole, rest = divmod(size := size_of(value, axis) or 0, limit or 1)
    if not limit or size <= limit:
        return [value]
    return cut(value, [limit] * whole + [rest] * bool(rest), axis)


def form_of(value: Any, axis: int) -> Any:
    """Equal for values that can be joined with none of them changed."""
    if isinstance(value, list | tuple):
        return list
    types = tuple(value.dtypes.items()) if hasattr(value, "iloc") else value.dtype
    return types, tuple(value.shape[:axis]), tuple(value.shape[axis + 1 :])
