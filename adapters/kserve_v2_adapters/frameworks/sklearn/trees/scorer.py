"""Stands in for the method of an ensemble that walks its trees."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kserve_v2_adapters.common.number_columns import stack_numbers
from kserve_v2_adapters.common.tensors import Array
from kserve_v2_adapters.frameworks.sklearn.trees.ensembles import Ensemble
from kserve_v2_adapters.frameworks.sklearn.trees.leaves import LeafFinder

_MOST_ROWS, _MOST_ELEMENTS = 4096, 1 << 22
# From here on lie infinities, what float32 cannot hold, and integers that float64 rounds.
_LARGEST = float(1 << 53)


class Checked(NamedTuple):
    """Rows that scikit-learn would take, rounded as it would round them."""

    matrix: Array


class Scorer:
    """Whatever is not plainly a few rows of numbers goes to scikit-learn, to answer or refuse.

    Treelite only finds the leaves. Its own sums are in another order, and so end in other bits.
    """

    def __init__(self, estimator: Any, ensemble: Ensemble) -> None:
        self._original = getattr(estimator, ensemble.method)
        self._find_leaves = LeafFinder(estimator)
        self._stages, self._start = ensemble.stages, ensemble.start
        self._finish, self._floats = ensemble.finish, ensemble.floats
        values = [tree.values for tree in ensemble.trees]
        self._values = np.concatenate(values)
        self._first_nodes = np.cumsum([0, *map(len, values[:-1])])
        self._width = int(estimator.n_features_in_)
        self._names = list(getattr(estimator, "feature_names_in_", ()))
        elements = max(self._width, len(values) * self._values.shape[1])
        self.most_rows = max(1, min(_MOST_ROWS, _MOST_ELEMENTS // elements))
        self.takes_missing = self.takes_sparse = False

    def __call__(self, features: Any) -> Any:
        checked = features if type(features) is Checked else self._from_features(features)
        if checked is None:
            return self._original(features)
        rows = len(checked.matrix)
        leaves = self._find_leaves(checked.matrix)
        leaves += self._first_nodes
        by_stage = leaves.reshape(rows, self._stages, -1).transpose(1, 0, 2)
        terms = self._values.take(by_stage, axis=0).reshape(self._stages, rows, -1)
        terms[0] += self._start
        # numpy adds in order along a slow axis, but in pairs along the only one.
        sums = np.add.reduce(terms) if terms.size > self._stages else np.add.accumulate(terms)[-1]
        return self._finish(sums)

    def from_tensors(self, inputs: Mapping[str, Array]) -> Checked | None:
        """For an estimator with no steps before it, which so needs no DataFrame."""
        if len(inputs) == 1:
            [matrix] = inputs.values()
            return self._check(matrix, self.takes_missing)
        stacked = stack_numbers(inputs, self._names)
        return None if stacked is None else self._check(stacked, self.takes_missing)

    def _from_features(self, features: Any) -> Checked | None:
        if type(features) is np.ndarray:
            return self._check(features, self.takes_missing)
        if not self._fits(getattr(features, "shape", ())):
            return None
        package, kind = type(features).__module__.partition(".")[0], type(features).__name__
        if (package, kind) == ("pandas", "DataFrame"):
            if features.columns.tolist() == self._names and all(
                isinstance(each, np.dtype) and each.kind in "biuf" for each in features.dtypes
            ):
                return self._check(features.to_numpy(np.float64), self.takes_missing)
        elif package == "scipy" and kind in ("csr_matrix", "csr_array") and self.takes_sparse:
            narrow = features.indices.dtype == features.indptr.dtype == np.intc
            if narrow and features.has_canonical_format:
                return self._check(features.toarray(), takes_missing=False)
        return None

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 2 and shape[1] == self._width and 0 < shape[0] <= self.most_rows

    def _check(self, matrix: Array, takes_missing: bool) -> Checked | None:
        if not self._fits(matrix.shape) or matrix.dtype.kind not in "biuf" or matrix.itemsize > 8:
            return None
        matrix = matrix.astype(np.float64, copy=False)
        largest = np.fmax if takes_missing else np.maximum  # fmax passes over NaN
        if not largest.reduce(np.abs(matrix), axis=None, initial=0) < _LARGEST:
            return None
        return Checked(matrix.astype(self._floats, copy=False))
