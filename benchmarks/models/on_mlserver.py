"""The function that the model's settings name, as an MLServer runtime."""

import numpy as np
from functions import FUNCTIONS
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Benchmark(MLModel):
    async def load(self) -> bool:
        self.compute = FUNCTIONS[self.settings.parameters.extra["function"]].load()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        tensor = payload.inputs[0]
        if tensor.datatype == "BYTES":  # NumpyCodec reads BYTES as one buffer
            x = np.array(tensor.data.root, object).reshape(tensor.shape)
        else:
            x = NumpyCodec.decode_input(tensor)
        output = NumpyCodec.encode_output("y", self.compute(x))
        return InferenceResponse(model_name=self.name, outputs=[output])
