"""Serves a model that XGBoost saved."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.booster import BoosterModel
from kserve_v2_adapters.common.booster_table import Features
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import Array, Tensors, listed, summary
from kserve_v2_adapters.frameworks.xgboost.dense import DenseScorer

_CLASSIFYING = ("binary:logistic", "binary:hinge", "multi:softmax", "multi:softprob")
LIBRARY_NOISE = re.compile(r"\[[\d:]+\] \S+:\d+: |Stack trace:.*", re.S)
_SAVE_IT = 'save it with save_model("model.ubj")'


class XGBoostModel(BoosterModel):
    """Once loaded it has `booster`, `objective`, and `saved_as`.

    That is "classifier", "regressor" or "ranker" for a scikit-learn wrapper, or else "".
    """

    platform = "xgboost"

    def probabilities(self, inputs: Tensors, scores: Array, *, all_trees: bool = False) -> Array:
        if self.objective != "multi:softmax":
            return super().probabilities(inputs, scores)
        margins = self._scores(self._table.matrix(inputs), all_trees, margins=True)
        weights: Array = np.exp(margins - margins.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def _labels(self, scores: Array) -> Array:
        if self.objective == "multi:softmax":
            return scores.astype(np.int64)
        if scores.ndim == 2 and not self._has_classes:  # several labels, each yes or no
            return (scores > 0.5).astype(np.int64)
        return super()._labels(scores)

    def _open(self, threads: int) -> Features:
        self._library = require("xgboost", extra="xgboost", packages="xgboost-cpu")
        self._threads = threads
        self.booster = booster = read_booster(self.file)
        booster.set_param({"nthread": threads})
        learner = json.loads(booster.save_config())["learner"]
        self.objective = learner["objective"]["name"]
        self.saved_as = saved_as(booster)
        self.is_classifier = (
            self.saved_as == "classifier" if self.saved_as else self.objective in _CLASSIFYING
        )
        self._has_classes = int(learner["learner_model_param"]["num_class"]) > 1
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        best = booster.attr("best_iteration")
        self._best_trees = best_trees = (0, 0 if best is None or self._is_linear else int(best) + 1)
        self._scorers = {
            (all_trees, margins): DenseScorer(booster, (0, 0) if all_trees else best_trees, margins)
            for all_trees in (False, True)
            for margins in (False, True)
        }
        return features_of(booster)

    def _scores(self, matrix: Array, all_trees: bool, margins: bool = False) -> Array:
        try:
            if self._is_linear:
                scores = self.booster.predict(
                    self._data(matrix), output_margin=margins, validate_features=False
                )
            else:
                scores = self._scorers[all_trees, margins](matrix)
        except ValueError as error:
            raise ValueError(LIBRARY_NOISE.sub("", str(error))) from None
        return np.asarray(scores)

    def _contributions(self, matrix: Array, all_trees: bool) -> Array:
        try:
            values = self.booster.predict(
                self._data(matrix),
                pred_contribs=True,
                validate_features=False,
                iteration_range=(0, 0) if all_trees else self._best_trees,
            )
        except ValueError as error:
            raise ValueError(LIBRARY_NOISE.sub("", str(error))) from None
        return np.asarray(values)

    def _data(self, matrix: Array) -> Any:
        return self._library.DMatrix(matrix, nthread=self._threads)


def read_booster(file: Path) -> Any:
    library = require("xgboost", extra="xgboost", packages="xgboost-cpu")
    # From memory, the library goes by the content; from a path, by the ending.
    content = bytearray(file.read_bytes())
    if not content.lstrip().startswith(b"{"):
        if content.startswith(b"\x80"):
            raise LoadError(f"{file.name} is a pickle; {_SAVE_IT}")
        if len(content) < 136:  # the old binary header; the library can crash on less
            raise LoadError(f"{file.name} is not an XGBoost model; {_SAVE_IT}")
    booster = library.Booster()
    try:
        booster.load_model(content)
    except ValueError as error:
        cause = summary(LIBRARY_NOISE.sub("", str(error)), 200)
        raise LoadError(
            f"XGBoost {library.__version__} cannot load {file.name} ({cause}). "
            "Check that the file is whole; if it has the old binary format, "
            f"load it with XGBoost 3.0 or older and {_SAVE_IT}"
        ) from None
    return booster


def saved_as(booster: Any) -> str:
    return str(json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type", ""))


def features_of(booster: Any) -> Features:
    names = booster.feature_names or ()
    categories: dict[int, list[Any]] = {}
    garbled = []
    if names and "c" in (booster.feature_types or ()):
        # The library's own getter needs pyarrow.
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", ())
        for index, column in enumerate(stored):
            if "offsets" not in column:
                categories[index] = column["values"]
            elif (text := bytes(each % 256 for each in column["values"])).isascii():
                spans = pairwise(column["offsets"])
                categories[index] = [text[start:end].decode() for start, end in spans]
            else:  # XGBoost 3.2 counts characters but stores bytes, and so cuts the names short.
                garbled.append(names[index])
    doubt = f"XGBoost garbles the categories of {listed(garbled)}, which are not ASCII"
    return Features(
        booster.num_features(), names, categories, doubt if garbled else "", refuses_unknown=True
    )
