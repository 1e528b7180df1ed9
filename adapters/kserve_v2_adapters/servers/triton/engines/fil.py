"""Triton's `fil` backend, for XGBoost, LightGBM and Treelite models."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.booster import BoosterModel
from kserve_v2_adapters.common.tensors import Array, Tensors, listed, quoted, summary
from kserve_v2_adapters.frameworks.lightgbm.model import LightGBMModel
from kserve_v2_adapters.frameworks.xgboost.model import XGBoostModel
from kserve_v2_adapters.servers.triton.config_file import Config
from kserve_v2_adapters.servers.triton.engines.checkpoint import Checkpoint
from kserve_v2_adapters.servers.triton.engines.configured import (
    ConfigTensor,
    Parameters,
    listed_tensors,
    server_inputs,
)

_FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}
_READERS: dict[str, type[BoosterModel | Checkpoint]] = {
    "lightgbm": LightGBMModel,
    "treelite_checkpoint": Checkpoint,
}
_SHAP = "treeshap_output"
_MATRIX = "input matrix"  # no column's name, since the adapters take a matrix by any other


class FilEngine:
    """Nothing is auto-completed, and every tree counts, as in Triton."""

    @staticmethod
    def default_file(config: Config) -> str:
        return config.get("default_model_filename") or _FILES[_model_type(Parameters(config))]

    def __init__(
        self, file: Path, config: Config, auto_complete: bool, default_max_batch_size: int = 4
    ) -> None:
        self.config = copy.deepcopy(config)
        parameters = Parameters(config)
        model_type = _model_type(parameters)
        if not file.is_file():
            raise LoadError(f"{file} does not exist; put the {model_type} model there")
        self.model = _READERS.get(model_type, XGBoostModel)()
        self.model.file = file
        self.model.load()
        self._read_task(parameters)
        self.notes = parameters.notes()
        self._check_input()
        self._outputs = {each.name: each for each in listed_tensors(config, "output")}
        self._check_outputs()

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        [array] = inputs.values()
        matrix = array.reshape(-1, self.model.features.count)
        answers = {}
        for name in outputs or self._outputs:
            values = self._values(name, matrix)
            shape = [values.shape[1] if size < 0 else size for size in self._row_shape(name)]
            answers[name] = values.reshape(len(matrix), *shape).astype(np.float32)
        return answers

    def _read_task(self, parameters: Parameters) -> None:
        said = {parameters.flag(name) for name in ("is_classifier", "output_class")} - {None}
        self._wants_probabilities = bool(parameters.flag("predict_proba"))
        threshold = parameters.number("threshold", float, -math.inf, math.inf)
        self._threshold: float = 0.5 if threshold is None else threshold
        if len(said) > 1:
            raise LoadError('parameters "is_classifier" and "output_class" disagree; keep one')
        if not said and self.model.is_classifier and not self._wants_probabilities:
            raise LoadError(
                'set the parameter "is_classifier": "true" for class ids, or "false" for scores'
            )
        self._wants_classes = True in said

    def _values(self, name: str, matrix: Array) -> Array:
        """One row of values for each row of the matrix."""
        model, inputs = self.model, {_MATRIX: matrix}
        if name == _SHAP:
            return model.contributions(inputs).reshape(len(matrix), -1)
        scores = model.scores(inputs, all_trees=True)
        gives_ids = model.objective == "multi:softmax"
        if self._wants_probabilities:
            if gives_ids or math.prod(self._row_shape(name)) == 2:
                scores = model.probabilities(inputs, scores, all_trees=True)
        elif self._wants_classes and not gives_ids:
            scores = scores > self._threshold if scores.ndim == 1 else scores.argmax(axis=1)
        return scores.reshape(len(matrix), -1)

    def _row_shape(self, name: str) -> tuple[int, ...]:
        return (self._outputs[name].shape or ())[1:]

    def _check_input(self) -> None:
        tensors, count = listed_tensors(self.config, "input"), self.model.features.count
        if len(tensors) != 1 or any(server_inputs(self.config)):
            raise LoadError(
                f'a FIL model has one input; list "input__0" as TYPE_FP32 with dims [{count}] '
                "in config.pbtxt, and no other"
            )
        [tensor] = tensors
        _check_type("input", tensor)
        if tensor.shape is None or tensor.shape[1:] != (count,):
            wanted = [count] if self.config.get("max_batch_size") else [-1, count]
            raise LoadError(
                f"the model has {count} features; set the dims of input {quoted(tensor.name)} "
                f"to {wanted}"
            )

    def _check_outputs(self) -> None:
        if len(self._outputs.keys() - {_SHAP}) != 1:
            raise LoadError(
                f'a FIL model has the output "output__0", and may have "{_SHAP}"; '
                f"config.pbtxt lists {listed(self._outputs)}"
            )
        for name, tensor in self._outputs.items():
            _check_type("output", tensor)
            try:
                width = self._values(name, np.zeros((1, self.model.features.count))).shape[1]
            except Exception as error:
                raise LoadError(
                    f"the model cannot give output {quoted(name)} ({summary(error)}); "
                    "remove it from config.pbtxt"
                ) from None
            shape = self._row_shape(name)
            if shape != (-1,) and (-1 in shape or math.prod(shape) != width):
                wanted = [width] if self.config.get("max_batch_size") else [-1, width]
                raise LoadError(
                    f"output {quoted(name)} has {width} values a row with these parameters; set "
                    f'its dims to {wanted}, or change "predict_proba" or "is_classifier"'
                )


def _model_type(parameters: Parameters) -> str:
    model_type = parameters.text("model_type") or "xgboost"
    if model_type not in _FILES:
        raise LoadError(
            f'parameter "model_type" must be one of {listed(_FILES)}, got {quoted(model_type)}'
        )
    return model_type


def _check_type(side: str, tensor: ConfigTensor) -> None:
    if tensor.data_type != "TYPE_FP32":
        raise LoadError(
            f"{side} {quoted(tensor.name)} is {tensor.data_type}, but FIL's tensors are FP32, "
            "even class ids; set its data_type to TYPE_FP32"
        )
