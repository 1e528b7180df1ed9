"""Serves a scikit-learn estimator or pipeline."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kserve_v2 import Context, Datatype, InvalidRequest, LoadError, Model, TensorSpec
from kserve_v2_adapters.common.batch_probe import (
    AUTOMATIC,
    Verdict,
    announce,
    choose_batch_size,
    row_limit,
)
from kserve_v2_adapters.common.loading import check_options
from kserve_v2_adapters.common.table_samples import samplers
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Array, Tensors, summary
from kserve_v2_adapters.frameworks.sklearn.boosters import as_estimator
from kserve_v2_adapters.frameworks.sklearn.contributions import MOST_DENSE_ELEMENTS, Contributions
from kserve_v2_adapters.frameworks.sklearn.files import read_estimator, version_warnings
from kserve_v2_adapters.frameworks.sklearn.table import find_table
from kserve_v2_adapters.frameworks.sklearn.trees.scorer import Scorer
from kserve_v2_adapters.frameworks.sklearn.trees.stand_in import with_treelite

log = logging.getLogger("kserve_v2.adapters")

METHODS = ("predict", "predict_proba", "decision_function", "transform")
_OPTIONS = {
    "categories": Mapping,
    "columns": Mapping,
    "timezone": str,
    "treelite": bool,
    "trusted": list,
}


class SklearnModel(Model):
    """Each of the estimator's methods is an output. `estimator` is there once loaded."""

    platform = "sklearn"
    max_batch_size = AUTOMATIC
    check_inputs = False
    takes_table = True
    _scorer: Scorer | None = None  # if tensors can go straight to the trees

    def load(self) -> None:
        self.estimator = self._read()
        self.load_warnings = version_warnings(self.file)
        methods = self._methods()
        self._contributions = Contributions.of(self.estimator)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # They would be about made-up rows.
            first = getattr(self.estimator, methods[0])
            self.table, row = find_table(self.estimator, first, self.options)
            if row is None:
                self._check_fitted()
            if self._contributions and row is not None:
                methods.append("contributions")
            self.outputs = self._output_specs(methods, row)
            if self.options.get("treelite", True):
                self.estimator, scorer = with_treelite(self.estimator, self.file)
                self._scorer = None if self.options.get("columns") else scorer
        self.inputs = self.table.specs()
        self.example = row or {}
        if self.table.has_dates:
            self.oversize = "whole"  # Any row may be the one that shows which number is the day.
        self._datatypes = {spec.name: spec.datatype for spec in self.outputs}
        if self.max_batch_size == AUTOMATIC and row and _is_linear(self.estimator):
            self.max_batch_size = announce(self.file, Verdict(row_limit(row, self.run(row))))
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = choose_batch_size(self.file, self.run, samplers(self.table))

    def _read(self) -> Any:
        check_options(self.options, _OPTIONS)
        return as_estimator(read_estimator(self.file, self.options.get("trusted", ())))

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        return self.table.by_request(partial(self.run, outputs=context.outputs), inputs, context)

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """The results of the methods of these names, or of all of them."""
        return {
            name: _as_declared(self._call(name, inputs), self._datatypes[name])
            for name in outputs or self._datatypes
        }

    def _call(self, method: str, inputs: Tensors) -> Array:
        call: Any = self._contributions if method == "contributions" else None
        call = call or getattr(self.estimator, method)
        if self._scorer and (checked := self._scorer.from_tensors(inputs)):
            return as_array(method, call(checked))
        return as_array(method, self.table.call(call, inputs))

    def _methods(self) -> list[str]:
        methods = [name for name in METHODS if callable(getattr(self.estimator, name, None))]
        if not methods or isinstance(self.estimator, type):
            raise LoadError(
                f"{self.file.name} holds a {type(self.estimator).__name__}, which has none of "
                f"{', '.join(METHODS)}; save a fitted estimator that can answer for new rows"
            )
        return methods

    def _check_fitted(self) -> None:
        """Asked only if no sample ran: a user's own class may work without looking fitted."""
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        if type(self.estimator).__module__.startswith("sklearn."):
            try:
                check_is_fitted(self.estimator)
            except NotFittedError:
                raise LoadError(
                    f"the {type(self.estimator).__name__} in {self.file.name} is not fitted; "
                    "call fit before you save it"
                ) from None

    def _output_specs(self, methods: list[str], row: Tensors | None) -> list[TensorSpec]:
        specs: list[TensorSpec] = []
        for name in methods:
            try:
                example = self._presumed_result(name) if row is None else self._call(name, row)
                datatype = Datatype.of(example.dtype)
            except Exception as error:
                if not specs:
                    raise LoadError(f"cannot serve {name}: {summary(error)}") from None
                log.warning("%s: %s is not served: %s", self.file, name, summary(error))
                continue
            shape = [-1, *(-1 if row is None else size for size in example.shape[1:])]
            columns = self._classes(shape) if name == "predict_proba" else ()
            if name == "contributions" and self._contributions:
                columns = self._contributions.names()
            specs.append(AnyShapeSpec(name, datatype, shape, default=not specs, columns=columns))
        return specs

    def _classes(self, shape: list[int]) -> Sequence[Any]:
        """Nothing for an estimator with several targets, each of which has its own."""
        classes = list(getattr(self.estimator, "classes_", ()))
        fits = shape[1:] in ([-1], [len(classes)]) and all(np.ndim(each) == 0 for each in classes)
        return classes if fits else ()

    def _presumed_result(self, method: str) -> Array:
        if method != "predict":
            return np.zeros((1, 1))
        classes = getattr(self.estimator, "classes_", None)
        if classes is not None:
            return as_array(method, classes[0] if isinstance(classes, list) else classes)
        from sklearn.base import ClusterMixin, DensityMixin, OutlierMixin

        last = getattr(self.estimator, "_final_estimator", self.estimator)
        gives_indices = isinstance(last, ClusterMixin | DensityMixin | OutlierMixin)
        return np.zeros(1, np.int64 if gives_indices else np.float64)


def _is_linear(estimator: Any) -> bool:
    """Its rows are independent by definition, and proving so would be most of its load."""
    is_stock = type(estimator).__module__.startswith("sklearn.linear_model.")
    return (
        is_stock
        and hasattr(estimator, "coef_")
        and not any(map(callable, vars(estimator).values()))
    )


def as_array(method: str, result: Any) -> Array:
    if hasattr(result, "toarray"):
        if math.prod(result.shape) > MOST_DENSE_ELEMENTS:
            raise InvalidRequest(
                f'output "{method}": shape {list(result.shape)} is too large; send fewer rows'
            )
        result = result.toarray()
    elif isinstance(result, list) and method == "predict_proba" and np.ndim(result[0]) == 2:
        # One matrix for each target. A class that a target lacks has no probability.
        classes = max(each.shape[1] for each in result)
        padded = [np.pad(each, [(0, 0), (0, classes - each.shape[1])]) for each in result]
        result = np.stack(padded, axis=1)
    array = np.asarray(result)
    if array.dtype.kind in "Mm":
        array = array.astype(str)
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if array.dtype.hasobject and not any(isinstance(each, str | bytes) for each in array.flat):
        # Numbers that pandas, or a mix of types, has boxed.
        unboxed = np.array(array.tolist())
        return array if unboxed.dtype.hasobject else unboxed
    return array


def _as_text(value: Any) -> str | None:
    return None if isinstance(value, float) and math.isnan(value) else str(value)


def _as_declared(array: Array, datatype: Datatype) -> Array:
    """A transformer's type can follow its input's, but the metadata has promised one."""
    if datatype is Datatype.BYTES:
        texts = [
            each if isinstance(each, str | bytes | None) else _as_text(each) for each in array.flat
        ]
        return np.array(texts, dtype=object).reshape(array.shape)
    if datatype.kind == "float" and array.dtype.kind in "biu":
        return array.astype(datatype.dtype)
    return array
