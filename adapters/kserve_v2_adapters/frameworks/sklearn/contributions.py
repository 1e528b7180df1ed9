"""Each feature's share of the score, for an estimator that is a booster or ends in one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kserve_v2 import InvalidRequest
from kserve_v2_adapters.common.tensors import Array
from kserve_v2_adapters.frameworks.sklearn.boosters import BoosterEstimator, booster_of, library_of
from kserve_v2_adapters.frameworks.sklearn.columns import steps_of

MOST_DENSE_ELEMENTS = 1 << 27


class Contributions:
    """The features are those that the booster gets, after any earlier steps."""

    def __init__(self, steps: Sequence[Any]) -> None:
        *self._before, self._last = steps
        self._booster = booster_of(self._last)

    @classmethod
    def of(cls, estimator: Any) -> "Contributions | None":
        steps = list(steps_of(estimator))
        return cls(steps) if steps and booster_of(steps[-1]) is not None else None

    def names(self) -> list[Any]:
        count, names = self._last.n_features_in_, None
        with suppress(Exception):  # Own steps seldom name what they give.
            for step in self._before:
                names = step.get_feature_names_out(names)
            if names is not None and len(names) == count:
                return [*names, "bias"]
        return [*getattr(self._last, "feature_names_in_", range(count)), "bias"]

    def __call__(self, rows: Any) -> Array:
        if len(rows) * self._last.n_features_in_ > MOST_DENSE_ELEMENTS:
            raise InvalidRequest('output "contributions" would be too large; send fewer rows')
        for step in self._before:
            rows = step.transform(rows)
        values = self._xgboost(rows) if library_of(self._booster) == "xgboost" else self._lgbm(rows)
        values = values.reshape(len(values), -1, self._last.n_features_in_ + 1)
        return values[:, 0] if values.shape[1] == 1 else values

    def _xgboost(self, rows: Any) -> Array:
        from xgboost import DMatrix

        # As `predict` does: an estimator stops at its best iteration, and a bare booster does not.
        is_bare = isinstance(self._last, BoosterEstimator)
        best = None if is_bare else self._booster.attr("best_iteration")
        data = DMatrix(rows, missing=getattr(self._last, "missing", None), enable_categorical=True)
        trees = 0, 0 if best is None else int(best) + 1
        return np.asarray(self._booster.predict(data, pred_contribs=True, iteration_range=trees))

    def _lgbm(self, rows: Any) -> Array:
        values = self._booster.predict(rows, pred_contrib=True)
        if isinstance(values, np.ndarray):
            return values
        parts = values if isinstance(values, list) else [values]  # sparse, and one for each class
        return np.hstack([part.toarray() for part in parts])
