"""Our tabular adapters, taking and giving tensors as KServe's own servers do."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from kserve_v2 import Context, Datatype, LoadError, Model
from kserve_v2_adapters.common.booster import BoosterModel
from kserve_v2_adapters.common.tables import Form
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Tensors, bad_inputs
from kserve_v2_adapters.frameworks.lightgbm.model import LightGBMModel
from kserve_v2_adapters.frameworks.sklearn.model import SklearnModel, as_array
from kserve_v2_adapters.frameworks.xgboost.model import XGBoostModel

OUTPUT = "output-0"


class _KServeModel(Model, ABC):
    check_outputs = False  # A result keeps numpy's dtype, which may follow the input's.

    def load(self) -> None:
        options = dict(self.options)
        self._asked = options.pop("kserve")
        self.options = options
        super().load()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would be about a made-up row.
            sample = self._answer(dict(self.example)) if self.example else {}
        self.outputs = [
            AnyShapeSpec(name, Datatype.of(array.dtype), [-1, *array.shape[1:]])
            for name, array in sample.items()
        ]
        labels = {"model_name": self._asked["name"]}
        self._seconds = self.server.metric(
            "request_predict_seconds", "histogram", "Time in the model's call.", labels
        )

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        started = time.perf_counter()
        if len(inputs) > 1:
            inputs = self._chosen(inputs, context.parameters.get("content_type") == "pd")
        outputs = self._answer_batch(inputs, context)
        self._seconds.observe(time.perf_counter() - started, len(context.requests))
        return {name: outputs[name] for name in context.outputs if name in outputs} or outputs

    def _answer_batch(self, inputs: Tensors, context: Context) -> Tensors:
        return self._answer(inputs)

    def _chosen(self, inputs: Tensors, is_frame: bool) -> Tensors:
        """The columns of a frame, or else the first input."""
        name, first = next(iter(inputs.items()))
        width, columns = self._columns()
        if not is_frame and (width == 1 or first.shape[1:] not in ((), (1,))):
            return {name: first}
        if columns:
            has_all = all(column in inputs for column in columns)
            return {column: inputs[column] for column in columns} if has_all else inputs
        if not width:
            return inputs
        if any(array.shape not in ((first.size,), (first.size, 1)) for array in inputs.values()):
            raise bad_inputs(inputs, "columns need one length, and the shape [N] or [N, 1]")
        return {name: np.column_stack(list(inputs.values()))}

    @abstractmethod
    def _columns(self) -> tuple[int, Sequence[str]]:
        """How many the model takes, or 0 if that is unknown; and their names, if it has them."""

    @abstractmethod
    def _answer(self, inputs: Tensors) -> Tensors: ...


class Sklearn(_KServeModel, SklearnModel):
    def _answer_batch(self, inputs: Tensors, context: Context) -> Tensors:
        return self.table.by_request(self._answer, inputs, context)

    def _columns(self) -> tuple[int, Sequence[str]]:
        if not self.table.certain:
            return 0, ()
        names = [spec.name for spec in self.inputs]
        return len(self.table.columns), names if self.table.form is Form.FRAME else ()

    def _answer(self, inputs: Tensors) -> Tensors:
        wants_proba = self._asked["probabilities"] and hasattr(self.estimator, "predict_proba")
        name = "predict_proba" if wants_proba else "predict"
        if not hasattr(self.estimator, name):
            raise LoadError(f"{self.file.name} has no predict; serve it with: kserve-v2 serve")
        is_fp32 = [array.dtype for array in inputs.values()] == [np.float32]

        def call(features: Any) -> Any:
            # The table widens floats, but a model fitted on FP32 must answer FP32 with FP32.
            narrow = is_fp32 and self.table.form is Form.MATRIX
            return getattr(self.estimator, name)(features.astype("f4") if narrow else features)

        result = self.table.call(call, inputs)
        if hasattr(result, "columns"):
            return {str(column): as_array(name, result[column]) for column in result.columns}
        return {OUTPUT: as_array(name, result)}


class _Booster(_KServeModel, BoosterModel):
    def _columns(self) -> tuple[int, Sequence[str]]:
        return self.features.count, self.features.names

    def _answer(self, inputs: Tensors) -> Tensors:
        return {OUTPUT: self.scores(inputs, all_trees=True)}


class XGBoost(_Booster, XGBoostModel):
    pass


class LightGBM(_Booster, LightGBMModel):
    pass
