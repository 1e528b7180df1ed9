"""A KServe transformer that takes millimetres, for a predictor that takes centimetres."""

import kserve
import numpy as np
import uvicorn


class Centimetres(kserve.Model):
    def __init__(self, name):
        super().__init__(name)
        self.ready = True

    def preprocess(self, payload, headers=None):
        if isinstance(payload, dict):
            return {"instances": (np.array(payload["instances"]) / 10).tolist()}
        tensor = kserve.InferInput("input-0", payload.inputs[0].shape, "FP64")
        tensor.set_data_from_numpy(payload.inputs[0].as_numpy() / 10)
        return kserve.InferRequest(self.name, [tensor], request_id=payload.id)


class LoopbackConfig(uvicorn.Config):
    """KServe has no flag for the address."""

    def __init__(self, app, **options):
        super().__init__(app, **options | {"host": "127.0.0.1"})


uvicorn.Config = LoopbackConfig
given, _ = kserve.model_server.parser.parse_known_args()
kserve.ModelServer(enable_grpc=False).start([Centimetres(given.model_name)])
