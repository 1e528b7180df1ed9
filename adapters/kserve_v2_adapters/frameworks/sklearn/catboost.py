"""CatBoost's models, which record their columns in a way of their own."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.columns import Column, Kind
from kserve_v2_adapters.common.loading import thread_count
from kserve_v2_adapters.common.samples import WORDS
from kserve_v2_adapters.common.tensors import Array, bad_input, quoted

_TRUTHS = {"true": "1", "false": "0"}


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
            column.meets_own_code, column.certain = False, True
            # The model keeps only hashes, so its categories may have been texts or whole numbers.
            column.may_be_number = index in self._categorical
            is_text = column.may_be_number or index in self._texts
            column.kind, column.words = (Kind.TEXT, WORDS) if is_text else (Kind.NUMBER, ())

    def _call(self, method: Any, rows: Any) -> Any:
        from catboost import CatBoostError

        if self._categorical:
            rows = _as_cells(rows, self._categorical)
        try:
            for index in self._categorical:
                self._respell(rows, index)
            return method(rows, thread_count=self._threads)
        except CatBoostError as error:
            self._blame_a_cell(np.asarray(rows, object))
            raise ValueError(str(error)) from None

    def _respell(self, cells: Array, index: int) -> None:
        """Training may have seen 1 for "True", and 7 for "007". Only a trial shows which it saw."""
        from catboost import CatBoost  # Its `predict` gives raw scores, whatever the subclass.

        column = cells[:, index].tolist()
        others = {cell: _as_number(cell) for cell in column if isinstance(cell, str)}
        places = [row for row, cell in enumerate(column) if others.get(str(cell))]
        if not places:
            return

        def scores(categories: Any) -> Array:
            trial = cells[places]
            trial[:, index] = categories
            raw: Array = CatBoost.predict(self._model, trial, thread_count=self._threads)
            return raw.reshape(len(places), -1)

        sent = [column[row] for row in places]
        unknown, own, other = map(
            scores, ("\N{REPLACEMENT CHARACTER}", sent, [*map(others.get, sent)])
        )
        for at in np.flatnonzero((own == unknown).all(1) & (other != unknown).any(1)):
            if sent[at].lower() not in _TRUTHS:
                fault = f"{quoted(sent[at])} seems new to the model, which knows {others[sent[at]]}"
                raise bad_input(self._names[index], f"{fault}; write it that way")
            cells[places[at], index] = others[sent[at]]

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


def _as_number(cell: str) -> str:
    """What CatBoost would have hashed had pandas read the cell first, if that is another text."""
    number = re.fullmatch(r"\s*([+-]?\d{1,18})(\.0*)?\s*", cell)
    other = str(int(number[1])) if number else _TRUTHS.get(cell.lower(), "")
    return "" if other == cell else other


def _as_cells(rows: Any, categorical: Sequence[int]) -> Array:
    """In a matrix of numbers, the category 3 has become 3.0, which CatBoost refuses."""
    is_frame = not isinstance(rows, np.ndarray)
    cells: Array = rows.astype(object).to_numpy(copy=True) if is_frame else rows.astype(object)
    for index in categorical if not is_frame and rows.dtype.kind == "f" else ():
        cells[:, index] = [int(each) if each.is_integer() else each for each in cells[:, index]]
    return cells
