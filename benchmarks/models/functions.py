"""What the models compute. Every server runs these, from an input x to an FP32 output y."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

IMAGE = 3 * 224 * 224
Compute = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Function:
    load: Callable[[], Compute]
    width_in: int
    width_out: int
    datatype: str = "FP32"
    max_batch_size: int = 0
    merging_pays: bool = False  # one call on joined rows beats a call for each request


def identity() -> Compute:
    return lambda x: x


def total() -> Compute:
    return lambda x: x.sum(axis=1, keepdims=True)


def image() -> Compute:
    pixels = np.random.RandomState(0).standard_normal((1, IMAGE)).astype(np.float32)
    return lambda x: pixels + x[:, :1]


def characters() -> Compute:
    return lambda x: np.array([[sum(map(len, row))] for row in x], np.float32)


def fitted_forest() -> Any:
    from sklearn.ensemble import RandomForestClassifier

    # RandomState draws the same numbers under every server's numpy.
    features = np.random.RandomState(0).standard_normal((1000, 20))
    labels = features[:, :5].sum(axis=1) > 0
    return RandomForestClassifier(30, random_state=0).fit(features, labels)


def forest() -> Compute:
    trees = fitted_forest()
    return lambda x: trees.predict_proba(x).astype(np.float32)


FUNCTIONS = {
    "small": Function(identity, 4, 4, max_batch_size=64),
    "large": Function(total, -1, 1),
    "forest": Function(forest, 20, 2, max_batch_size=64, merging_pays=True),
    "image": Function(image, 4, IMAGE),
    "strings": Function(characters, -1, 1, datatype="BYTES"),
}
