"""Turns whatever an MLflow model returns into tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.tensors import Array, Tensors

SINGLE_OUTPUT = "output"


class Document(bytes):
    """The JSON text of a cell that holds a list or an object."""


def to_tensors(result: Any, single_name: str) -> Tensors:
    """A frame gives an output for each column, and a dict one for each key."""
    import pandas as pd

    if isinstance(result, pd.DataFrame) and list(result.columns) == list(range(result.shape[1])):
        if result.shape[1] == 1:
            return {single_name: _to_array(result[0])}
        result = result.add_prefix(f"{SINGLE_OUTPUT}_")
    if isinstance(result, pd.DataFrame | Mapping):
        return {str(name): _to_array(values) for name, values in result.items()}
    return {single_name: _to_array(result)}


def _to_array(values: Any) -> Array:
    import pandas as pd

    if isinstance(values, pd.Series):
        is_plain = isinstance(values.dtype, np.dtype)
        is_numeric = not is_plain and values.dtype.kind in "biuf"
        if is_numeric and values.hasnans:
            return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
        values = values.to_numpy(None if is_plain or is_numeric else object)
    if not isinstance(values, np.ndarray):
        cells = values if isinstance(values, list | tuple) else [values]
        values = np.fromiter(cells, object, len(cells))
    array: Array = np.atleast_1d(values)
    if array.dtype.kind in "Mm":
        return np.where(np.isnat(array), np.array(None), array.astype(str))
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if not array.dtype.hasobject:
        return array
    numbers = [isinstance(each, int | float | np.number | np.bool_) for each in array.flat]
    gaps = pd.isna(array)
    if not gaps.all() and (gaps.ravel() | numbers).all():
        return np.array(np.where(gaps, np.nan, array).tolist())
    return np.array([_to_text(each) for each in array.flat], object).reshape(array.shape)


def _to_text(cell: Any) -> str | bytes | None:
    import pandas as pd

    if isinstance(cell, str | bytes):
        return cell
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return None
    return cell.isoformat() if hasattr(cell, "isoformat") else Document(to_json(cell))
