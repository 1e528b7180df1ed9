"""Finds the leaves that rows reach, with Treelite's GTIL."""

import ctypes
from typing import Any

import numpy as np

from kserve_v2_adapters.common.tensors import Array


class LeafFinder:
    """Calls the C API itself: for one row, Treelite's wrapper takes far longer than the trees."""

    def __init__(self, estimator: Any) -> None:
        from treelite.core import _LIB, _check_call
        from treelite.gtil.gtil import GTILConfig
        from treelite.sklearn import import_model

        self._model = import_model(estimator)
        if (self._model.input_type, self._model.output_type) != ("float64", "float64"):
            raise TypeError("Treelite does not hold the trees as float64")
        self._config = GTILConfig(predict_type="leaf_id", nthread=1)
        self._trees, self._check = self._model.num_tree, _check_call
        pointer = ctypes.c_void_p
        signature = ctypes.CFUNCTYPE(
            ctypes.c_int, pointer, pointer, ctypes.c_char_p, ctypes.c_uint64, pointer, pointer
        )
        self._predict = signature(("TreeliteGTILPredict", _LIB))

    def __call__(self, matrix: Array) -> Array:
        """Node numbers, `[rows, trees]`. `matrix` must have a column for each feature."""
        matrix = np.ascontiguousarray(matrix, np.float64)
        leaves = np.empty((len(matrix), self._trees))
        status = self._predict(
            self._model.handle,
            matrix.ctypes.data,
            b"float64",
            len(matrix),
            leaves.ctypes.data,
            self._config.handle,
        )
        self._check(status)
        return leaves.astype(np.intp)
