"""Serves the function that --model_name names, on KServe's ModelServer."""

import logging
from typing import Any

import numpy as np
from functions import FUNCTIONS
from kserve import InferOutput, InferRequest, InferResponse, Model, ModelServer, model_server
from kserve_echo import listen_on_loopback_only


class Benchmark(Model):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.compute = FUNCTIONS[name].load()
        self.ready = True

    async def predict(self, payload: InferRequest | dict[str, Any], headers: Any = None) -> Any:
        if isinstance(payload, dict):  # the v1 route
            x = np.array(payload["instances"], np.float32)
            return {"predictions": self.compute(x).tolist()}
        y = self.compute(payload.inputs[0].as_numpy())
        output = InferOutput("y", list(y.shape), "FP32")
        output.set_data_from_numpy(y, binary_data=payload.use_binary_outputs or payload.from_grpc)
        return InferResponse(
            response_id=payload.id or "0",
            model_name=self.name,
            infer_outputs=[output],
            use_binary_outputs=payload.use_binary_outputs,
            requested_outputs=payload.request_outputs,
        )


if __name__ == "__main__":
    listen_on_loopback_only()
    logging.disable(logging.INFO)  # the access, timing and gRPC logs: a line each, per request
    ModelServer().start([Benchmark(model_server.parser.parse_args().model_name)])
