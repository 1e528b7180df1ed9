"""A handler's results, as TorchServe's bodies or as tensors."""

import io
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kserve_v2 import ServingError


def as_body(result: Any) -> tuple[bytes, str]:
    """The bytes that TorchServe sends, and their content type."""
    if isinstance(result, bytes | bytearray):
        return bytes(result), "application/octet-stream"
    if isinstance(result, str):
        return result.encode(), "text/plain; charset=utf-8"
    if _is_torch_tensor(result):
        saved = io.BytesIO()
        # A view would be saved with all its storage, which holds the other callers' rows.
        sys.modules["torch"].save(result.detach().clone(), saved)
        return saved.getvalue(), "application/octet-stream"
    try:
        return json.dumps(result, indent=2).encode(), "application/json"
    except (TypeError, ValueError) as error:
        raise ServingError(
            f"the handler's result must be bytes, text, a torch tensor or fit in JSON: {error}"
        ) from None


def as_rows(results: Sequence[Any]) -> NDArray[Any]:
    """A row for each result: of numbers if all have one shape, or else of their bodies."""
    values = [_as_numpy(each) if _is_torch_tensor(each) else each for each in results]
    if not any(isinstance(each, bytes | bytearray | str) for each in values):
        with suppress(ValueError):
            if (array := np.array(values)).dtype.kind in "biuf":
                return array
    plain = (each.tolist() if isinstance(each, np.ndarray) else each for each in values)
    return np.array([as_body(each)[0] for each in plain], object)


def as_tensor(result: Any) -> NDArray[Any]:
    rows = as_rows([result])
    return rows[0] if rows.ndim > 1 else rows


def _is_torch_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _as_numpy(tensor: Any) -> Any:
    is_bfloat = tensor.dtype is sys.modules["torch"].bfloat16
    return (tensor.float() if is_bfloat else tensor).numpy(force=True)
