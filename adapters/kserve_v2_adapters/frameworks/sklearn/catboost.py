"""CatBoost's models, which record their columns in a way of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.columns import Column, Kind
from kserve_v2_adapters.common.loading import thread_count
from kserve_v2_adapters.common.samples import WORDS
from kserve_v2_adapters.common.tensors import Array, bad_input, quoted


class CatBoostEstimator:
    """Has the attributes of a fitted scikit-learn estimator."""

    def __init__(self, model: Any, threads: int | None = None) -> None:
        if not model.is_fitted():
            raise LoadError("the CatBoost model is not fitted; call fit before you save it")
        if model.get_embedding_feature_indices():
            raise LoadError("embedding features are not served; call the model from a model.py")
        self._model = model
        self._threads = (thread_count({}) if threads is None else threads) or -1
        self._names = [str(name) for name in model.feature_names_]
        self._categorical = model.get_cat_feature_indices()
        self._texts = model.get_text_feature_indices()
        self.n_features_in_ = len(self._names)
        if self._names != [str(index) for index in range(len(self._names))]:
            self.feature_names_in_ = self._names
        if hasattr(model, "predict_proba"):
            self.classes_ = model.classes_
            self.predict_proba = lambda rows: self._call(model.predict_proba, rows)

    def predict(self, rows: Any) -> Any:
        return self._call(self._model.predict, rows)

    def describe(self, columns: Sequence[Column]) -> None:
        for index, column in enumerate(columns):
            column.meets_own_code = False
            if index in self._categorical:
                # The model keeps only hashes, so its categories may be texts or whole numbers.
                column.kind, column.certain, column.words = Kind.TEXT, False, WORDS
            elif index in self._texts:
                column.kind, column.certain, column.words = Kind.TEXT, True, WORDS
            else:
                column.kind, column.certain = Kind.NUMBER, True

    def _call(self, method: Any, rows: Any) -> Any:
        from catboost import CatBoostError

        if isinstance(rows, np.ndarray) and self._categorical:
            rows = _with_whole_numbers(rows, self._categorical)
        try:
            return method(rows, thread_count=self._threads)
        except CatBoostError as error:
            self._blame_a_cell(np.asarray(rows, object))
            raise ValueError(str(error)) from None

    def _blame_a_cell(self, cells: Array) -> None:
        for index in sorted((*self._categorical, *self._texts)):
            column = cells[:, index].tolist()
            for row, cell in enumerate(column):
                if cell != cell:
                    fault = "is missing; CatBoost needs the text that stood for a gap in training"
                    raise bad_input(self._names[index], f"row {row} {fault}")
            for row, cell in enumerate(column):
                if not isinstance(cell, str | int):
                    fault = f"is {quoted(str(cell))}; send a text, or a number with no point"
                    raise bad_input(self._names[index], f"row {row} {fault}")


def _with_whole_numbers(matrix: Array, categorical: Sequence[int]) -> Array:
    """In a matrix of numbers, the category 3 has become 3.0, which CatBoost refuses."""
    if matrix.dtype.kind != "f":
        return matrix
    cells = matrix.astype(object)
    for index in categorical:
        cells[:, index] = [int(each) if each.is_integer() else each for each in cells[:, index]]
    return cells
