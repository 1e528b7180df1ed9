"""The function that the model's folder is named for, on kserve-v2."""

from pathlib import Path

import numpy as np
from functions import FUNCTIONS

from kserve_v2 import Context, Model, TensorSpec

FUNCTION = FUNCTIONS[Path(__file__).parent.name]


class Benchmark(Model):
    inputs = [TensorSpec("x", FUNCTION.datatype, [-1, FUNCTION.width_in])]
    outputs = [TensorSpec("y", "FP32", [-1, FUNCTION.width_out])]
    max_batch_size = FUNCTION.max_batch_size

    def load(self) -> None:
        self.compute = FUNCTION.load()

    def predict(self, inputs: dict[str, np.ndarray], context: Context) -> dict[str, np.ndarray]:
        return {"y": self.compute(inputs["x"])}
