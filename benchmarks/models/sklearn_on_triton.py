"""Triton has no back end for scikit-learn, so its Python back end loads the file."""

from pathlib import Path

import joblib
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, arguments):
        self.model = joblib.load(Path(__file__).with_name("model.joblib"))

    def execute(self, requests):
        rows = [pb.get_input_tensor_by_name(each, "input").as_numpy() for each in requests]
        return [pb.InferenceResponse([pb.Tensor("predict", self.model.predict(x))]) for x in rows]
