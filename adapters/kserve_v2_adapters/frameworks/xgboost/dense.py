"""Scores a matrix with XGBoost's C API: for a few rows, `inplace_predict` is mostly its wrapper."""

import ctypes
import json
import math
from typing import Any

import numpy as np

from kserve_v2_adapters.common.tensors import Array

_MATRIX = b'{"data": [%d, true], "shape": [%d, %d], "typestr": "%s", "version": 3}'


class DenseScorer:
    def __init__(self, booster: Any, trees: tuple[int, int], margins: bool) -> None:
        from xgboost.core import _LIB, _check_call

        self._booster, self._check = booster, _check_call
        self._predict = _LIB.XGBoosterPredictFromDense
        self._config = json.dumps(
            {
                "type": int(margins),
                "training": False,
                "iteration_begin": trees[0],
                "iteration_end": trees[1],
                "missing": math.nan,
                "strict_shape": False,
                "cache_id": 0,
            }
        ).encode()

    def __call__(self, matrix: Array) -> Array:
        matrix = np.ascontiguousarray(matrix)
        described = _MATRIX % (matrix.ctypes.data, *matrix.shape, matrix.dtype.str.encode())
        sizes, rank = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint64()
        values = ctypes.c_void_p()
        results = map(ctypes.byref, (sizes, rank, values))
        self._check(self._predict(self._booster.handle, described, self._config, None, *results))
        # The library owns the values, and writes over them at this thread's next call.
        scores = np.empty(sizes[: rank.value], np.float32)
        ctypes.memmove(scores.ctypes.data, values, scores.nbytes)
        return scores
