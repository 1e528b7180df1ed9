"""The function that the model is named for, on Triton's Python backend."""

from typing import Any

import numpy as np
import triton_python_backend_utils as utils
from functions import FUNCTIONS


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        function = FUNCTIONS[arguments["model_name"]]
        self.compute, self.merge = function.load(), function.merging_pays

    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = [utils.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        if self.merge:
            merged, outputs, start = self.compute(np.concatenate(inputs)), [], 0
            for x in inputs:
                outputs.append(merged[start : start + len(x)])
                start += len(x)
        else:
            outputs = [self.compute(x) for x in inputs]
        return [utils.InferenceResponse([utils.Tensor("y", y)]) for y in outputs]
