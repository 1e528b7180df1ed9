"""What the adapters for gradient-boosted trees share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kserve_v2 import Context, Datatype, LoadError, Model, TensorSpec
from kserve_v2_adapters.common.batch_probe import MOST_ROWS
from kserve_v2_adapters.common.booster_table import BoosterTable, Features
from kserve_v2_adapters.common.loading import check_options, thread_count
from kserve_v2_adapters.common.table_samples import samplers
from kserve_v2_adapters.common.tensors import Array, Tensors, bad_inputs, summary

log = logging.getLogger("kserve_v2.adapters")


class BoosterModel(Model, ABC):
    """Has the outputs of a scikit-learn estimator. `features` is there once loaded."""

    max_batch_size = MOST_ROWS  # A booster scores each row on its own, so nothing needs probing.
    check_inputs = False
    takes_table = True
    is_classifier: bool
    objective: str

    def load(self) -> None:
        check_options(self.options, {"categories": Mapping, "classes": list, "threads": int})
        self.features = self._open(thread_count(self.options))
        if declared := self.options.get("categories"):
            self.features = self.features.with_categories(declared)
        if self.features.doubt:
            log.warning(
                "%s: %s, so the model takes only a matrix of codes. To send named columns, "
                "list their categories under [options.categories] in model.toml",
                self.file,
                self.features.doubt,
            )
        self._table = BoosterTable(self.features)
        self.inputs = self._table.table.specs()
        self.example = samplers(self._table.table)[0](np.random.default_rng(0), 0)
        self._names = ("predict", "predict_proba") if self.is_classifier else ("predict",)
        self._classes: Array | None = None
        try:
            results = self.run(self.example)
        except Exception as error:
            raise LoadError(
                f"{self.file.name} cannot predict ({summary(error)}); save a trained model"
            ) from None
        classes = self.options.get("classes")
        if classes is not None:
            self._classes = _checked_classes(classes, results)
            results = self.run(self.example)
        self.outputs = [
            TensorSpec(
                name,
                Datatype.of(array.dtype),
                [-1, *array.shape[1:]],
                default=name == "predict",
                columns=(classes or range(array.shape[-1])) if name == "predict_proba" else (),
            )
            for name, array in results.items()
        ] + self._contribution_specs(self.example)

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        return self.run(inputs, context.outputs)

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """`predict` and, for a classifier, `predict_proba`: those named, or both.

        `contributions` is there only if it is named.
        """
        scores = self.scores(inputs)
        results = {}
        for name in outputs or self._names:
            if name == "contributions":
                values = self.contributions(inputs, all_trees=False)
                results[name] = values[:, 0] if values.shape[1] == 1 else values
            elif name not in self._names:
                raise KeyError(f"no output {name!r}; the model has {', '.join(self._names)}")
            elif name == "predict_proba":
                results[name] = self.probabilities(inputs, scores)
            elif self._classes is not None:
                results[name] = self._classes[self._labels(scores)]
            else:
                results[name] = self._labels(scores) if self.is_classifier else scores
        return results

    def scores(self, inputs: Tensors, *, all_trees: bool = False) -> Array:
        """The objective's own output, as `Booster.predict` gives it.

        Trees after a recorded best iteration count only with `all_trees`.
        """
        matrix = self._table.matrix(inputs)
        try:
            return self._scores(matrix, all_trees)
        except ValueError as error:
            raise bad_inputs(inputs, f"the model refused it: {summary(error, 200)}") from None

    def probabilities(self, inputs: Tensors, scores: Array, *, all_trees: bool = False) -> Array:
        """A column for each class, given the `scores` of these inputs."""
        return np.stack([1 - scores, scores], axis=1) if scores.ndim == 1 else scores

    def contributions(self, inputs: Tensors, *, all_trees: bool = True) -> Array:
        """SHAP values: `[N, classes or 1, features + 1]`, with the bias last."""
        matrix = self._table.matrix(inputs)
        try:
            values = self._contributions(matrix, all_trees)
        except ValueError as error:
            raise bad_inputs(inputs, f"the model refused it: {summary(error, 200)}") from None
        return values.reshape(len(matrix), -1, self.features.count + 1)

    def _contribution_specs(self, row: Tensors) -> list[TensorSpec]:
        try:
            [(name, array)] = self.run(row, ["contributions"]).items()
        except Exception as error:  # The libraries have none for some kinds of tree.
            log.info("%s: contributions are not served: %s", self.file, summary(error))
            return []
        columns = [*(self.features.names or range(self.features.count)), "bias"]
        shape = [-1, *array.shape[1:]]
        return [TensorSpec(name, Datatype.of(array.dtype), shape, default=False, columns=columns)]

    def _labels(self, scores: Array) -> Array:
        labels: Array = scores > 0.5 if scores.ndim == 1 else scores.argmax(axis=1)
        return labels.astype(np.int64)

    @abstractmethod
    def _open(self, threads: int) -> Features:
        """Read the file, and set `booster`, `objective` and `is_classifier`."""

    @abstractmethod
    def _scores(self, matrix: Array, all_trees: bool) -> Array: ...

    @abstractmethod
    def _contributions(self, matrix: Array, all_trees: bool) -> Array: ...


def _checked_classes(classes: list[Any], results: Tensors) -> Array:
    if "predict_proba" not in results or results["predict"].ndim != 1:
        raise LoadError('option "classes" is for a classifier with one target; remove it')
    count, kinds = results["predict_proba"].shape[1], set(map(type, classes))
    if kinds not in ({str}, {int}, {bool}) or not len(classes) == len(set(classes)) == count:
        raise LoadError(
            f'option "classes" must be {count} different texts or whole numbers, in the order of '
            "their indices"
        )
    return np.array(classes, object if kinds == {str} else None)
