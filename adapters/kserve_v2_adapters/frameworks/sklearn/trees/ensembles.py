"""What each kind of scikit-learn ensemble does with the leaves that a row reaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kserve_v2_adapters.common.tensors import Array


class Tree(NamedTuple):
    """By node. A leaf's left child is 0 or less."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    values: Array


@dataclass(frozen=True)
class Ensemble:
    """Each stage's leaves are added to `start` in turn, and `finish` gives `method`'s result."""

    method: str  # the one that walks the trees; the estimator's others call it
    trees: Sequence[Tree]
    stages: int
    finish: Callable[[Array], Any]
    start: Array | float = 0.0
    floats: type[np.floating[Any]] = np.float32  # what features are rounded to


def read_ensemble(estimator: Any) -> Ensemble | None:
    """Goes by the exact class, since a subclass may answer in its own way."""
    kind = type(estimator)
    if not kind.__module__.startswith("sklearn.ensemble.") or kind.__name__ not in _READERS:
        return None
    return _READERS[kind.__name__](estimator)


def _tree(member: Any, scale: float = 1.0) -> Tree:
    tree = member.tree_
    values = tree.value.reshape(tree.node_count, -1)
    values = values if scale == 1 else values * scale
    return Tree(tree.feature, tree.threshold, tree.children_left, tree.children_right, values)


def _flat(scores: Array) -> Array:
    return scores.ravel() if scores.shape[1] == 1 else scores


def _forest_regressor(forest: Any) -> Ensemble:
    trees = [_tree(each) for each in forest.estimators_]
    count = len(trees)
    return Ensemble("predict", trees, count, lambda sums: _flat(sums / count))


def _forest_classifier(forest: Any) -> Ensemble:
    trees = [_tree(each) for each in forest.estimators_]
    count, targets, classes = len(trees), forest.n_outputs_, forest.n_classes_

    def finish(sums: Array) -> Any:
        if targets == 1:
            return sums / count
        padded = (sums / count).reshape(len(sums), targets, -1)
        return [padded[:, target, :size] for target, size in enumerate(classes)]

    return Ensemble("predict_proba", trees, count, finish)


def _boosted(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise ValueError("it starts from another estimator's answers")
    trees = [_tree(each, model.learning_rate) for each in model.estimators_.flat]
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    method = "decision_function" if hasattr(model, "classes_") else "predict"
    return Ensemble(method, trees, len(model.estimators_), _flat, start)


def _histogram_boosted(model: Any) -> Ensemble:
    if model.is_categorical_ is not None:
        raise ValueError("it has categorical features")
    trees = [
        Tree(n["feature_idx"], n["num_threshold"], n["left"], n["right"], n["value"][:, None])
        for stage in model._predictors
        for n in (predictor.nodes for predictor in stage)
    ]
    # In scikit-learn's memory order, which decides the order of the additions in a softmax.
    stages, start = len(model._predictors), model._baseline_prediction
    return Ensemble("_raw_predict", trees, stages, np.asfortranarray, start, np.float64)


_READERS: dict[str, Callable[[Any], Ensemble]] = {
    "RandomForestClassifier": _forest_classifier,
    "ExtraTreesClassifier": _forest_classifier,
    "RandomForestRegressor": _forest_regressor,
    "ExtraTreesRegressor": _forest_regressor,
    "GradientBoostingClassifier": _boosted,
    "GradientBoostingRegressor": _boosted,
    "HistGradientBoostingClassifier": _histogram_boosted,
    "HistGradientBoostingRegressor": _histogram_boosted,
}
