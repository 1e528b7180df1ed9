"""A Treelite checkpoint, with as much of a booster's adapter as the `fil` backend needs."""

from pathlib import Path

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.booster_table import Features
from kserve_v2_adapters.common.loading import require, thread_count
from kserve_v2_adapters.common.tensors import Array, Tensors, summary

_CLASSIFYING_TASKS = (0, 2)  # Treelite's kBinaryClf and kMultiClf


class Checkpoint:
    file: Path
    objective = ""

    def load(self) -> None:
        self._library = library = require("treelite", extra="sklearn", packages="treelite")
        try:
            self._model = library.Model.deserialize(str(self.file))
        except library.TreeliteError as error:
            raise LoadError(
                f"Treelite {library.__version__} cannot load {self.file.name} "
                f"({summary(str(error).partition('Stack trace')[0])}); serialize it with Treelite 4"
            ) from None
        self._threads = thread_count({}) or -1
        self.features = Features(self._model.num_feature)
        [task] = self._model.get_header_accessor().get_field("task_type")
        self.is_classifier = task in _CLASSIFYING_TASKS

    def scores(self, inputs: Tensors, *, all_trees: bool) -> Array:
        [matrix] = inputs.values()
        scores = self._library.gtil.predict(self._model, matrix, nthread=self._threads)
        rows: Array = scores.reshape(len(matrix), -1)
        return rows[:, 0] if rows.shape[1] == 1 else rows

    def probabilities(self, inputs: Tensors, scores: Array, *, all_trees: bool) -> Array:
        return np.stack([1 - scores, scores], axis=1) if scores.ndim == 1 else scores

    def contributions(self, inputs: Tensors) -> Array:
        raise ValueError("Treelite computes no SHAP values")
