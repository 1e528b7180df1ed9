"""Doubles. With the parameter `gate`, it writes `<gate>.<model>` and waits for the file `gate`."""

import json
import pathlib
import time

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.name = args["model_name"]

    def execute(self, requests):
        return [self.answer(request, len(requests)) for request in requests]

    def answer(self, request, callers):
        if gate := json.loads(request.parameters()).get("gate"):
            pathlib.Path(f"{gate}.{self.name}").touch()
            for _ in range(6000):
                if request.is_cancelled():
                    pathlib.Path(f"{gate}.{self.name}.cancelled").touch()
                if request.is_cancelled() or pathlib.Path(gate).exists():
                    break
                time.sleep(0.01)
        x = request.inputs()[0].as_numpy()
        outputs = {"Y": x * 2, "CALLERS": np.full_like(x, callers)}
        return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in outputs.items()])
