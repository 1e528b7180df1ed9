"""Holds a scorer against scikit-learn at load: what it takes, its bits, and its speed."""

from collections.abc import Callable
from functools import partial
from timeit import repeat
from typing import Any

import numpy as np

from kserve_v2_adapters.common.tensors import Array
from kserve_v2_adapters.frameworks.sklearn.trees.ensembles import Ensemble
from kserve_v2_adapters.frameworks.sklearn.trees.scorer import Scorer

_SAMPLE_ROWS, _FEWEST_ROWS, _MOST_ELEMENTS = 256, 8, 1 << 20


def compare(original: Any, stand_in: Any, ensemble: Ensemble, scorer: Scorer) -> None:
    """Sets what `scorer` takes. Raises ValueError if `stand_in`, which uses it, ever differs."""
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(0)
    rows = _rows_at_thresholds(ensemble, original.n_features_in_, rng)
    gaps = np.where(rng.uniform(size=rows.shape) < rng.uniform(size=(len(rows), 1)), np.nan, rows)
    gaps[0] = np.nan
    scorer.takes_missing = _takes(original.predict, gaps[:1])
    scorer.takes_sparse = _takes(original.predict, csr_matrix(rows[:1]))
    whole = np.concatenate([rows, gaps]) if scorer.takes_missing else rows
    samples = [whole[: scorer.most_rows], whole[-scorer.most_rows :][: len(rows)], rows[:1]]
    if scorer.takes_sparse:
        samples.append(csr_matrix(np.nan_to_num(gaps[: scorer.most_rows])))
    for name in ("predict", "predict_proba", "decision_function"):
        for sample in samples if hasattr(original, name) else ():
            if not _same(getattr(original, name)(sample), getattr(stand_in, name)(sample)):
                raise ValueError(f"its {name} differs from scikit-learn's")
    scorer.most_rows = _most_rows(getattr(original, ensemble.method), scorer, rows)


def _rows_at_thresholds(ensemble: Ensemble, width: int, rng: np.random.Generator) -> Array:
    """Each row goes down one tree, on or right next to the thresholds on its way."""
    count = max(_FEWEST_ROWS, min(_SAMPLE_ROWS, _MOST_ELEMENTS // width))
    rows = rng.normal(size=(count, width))
    for row in rows:
        tree, node = ensemble.trees[int(rng.integers(len(ensemble.trees)))], 0
        floats = (np.float32, np.float64)[rng.integers(2)]
        while tree.left[node] > 0:
            # A split of the missing values from the rest has an infinite threshold.
            threshold = tree.threshold[node]
            value = floats(min(max(threshold, -1e15), 1e15))
            value = np.nextafter(value, (value, floats("inf"), floats("-inf"))[rng.integers(3)])
            row[tree.feature[node]] = value
            goes_left = float(ensemble.floats(value)) <= threshold
            node = tree.left[node] if goes_left else tree.right[node]
    return rows


def _takes(method: Callable[[Any], Any], features: Any) -> bool:
    try:
        method(features)
    except (ValueError, TypeError):
        return False
    return True


def _same(expected: Any, actual: Any) -> bool:
    if isinstance(expected, list):
        return len(expected) == len(actual) and all(map(_same, expected, actual))
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    if expected.dtype.hasobject:
        return bool(expected.tolist() == actual.tolist())
    return bool(expected.tobytes() == actual.tobytes())


def _most_rows(original: Callable[[Any], Any], scorer: Scorer, rows: Array) -> int:
    """The timing may be off on a busy machine, which changes no answer."""
    count = 1
    while count < scorer.most_rows:
        more = min(count * 4, scorer.most_rows)
        sample = np.resize(rows, (more, rows.shape[1]))
        ours, theirs = (
            min(repeat(partial(each, sample), number=1, repeat=2)) for each in (scorer, original)
        )
        if ours > theirs:
            break
        count = more
    return count
