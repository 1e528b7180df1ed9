"""A script with three models, between which it uses each of KServe's hooks."""

import argparse
import asyncio
import os
from pathlib import Path

import kserve
import numpy as np
from kserve import InferOutput, InferResponse, errors
from kserve.utils.utils import get_predict_input, get_predict_response
from starlette.exceptions import HTTPException

FAULTS = {
    "invalid": errors.InvalidInput("no such size"),
    "inference": errors.InferenceError("it broke"),
    "other": ValueError("a bug"),
    "http": HTTPException(418, "a teapot"),
}


class Scale(kserve.Model):
    def __init__(self, name, factor):
        super().__init__(name, return_response_headers=True)
        self.factor = factor

    def get_input_types(self):
        return [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]

    def preprocess(self, payload, headers=None):
        if fault := headers.get("x-fault"):
            raise FAULTS[fault] if fault != "crash" else os._exit(1)
        return payload

    async def predict(self, payload, headers=None, response_headers=None):
        x = get_predict_input(payload)
        if np.isin(13, x):
            raise errors.InvalidInput("13 is unlucky")
        response_headers["x-rows"] = str(len(x))
        return get_predict_response(payload, x * self.factor, self.name)

    def postprocess(self, result, headers=None, response_headers=None):
        response_headers["x-caller"] = headers.get("authorization", "nobody")
        return result

    def explain(self, payload, headers=None):
        return {"explanations": [self.factor] * len(payload["instances"])}


class Echo(kserve.Model):
    """Says what it was handed."""

    def predict(self, payload, headers=None):
        if isinstance(payload, bytes):
            return payload[::-1]
        if isinstance(payload, kserve.InferRequest):
            seen = [repr((each.name, each.shape, each.data)) for each in payload.inputs]
            output = InferOutput("seen", [len(seen)], "BYTES", seen)
            return InferResponse("fixed", self.name, [output], parameters={"count": len(seen)})
        return self.words(payload["words"]) if "words" in payload else {"got": payload}

    async def words(self, words):
        for word in words:
            yield word + " "
            while word == "wait" and not (given.state / "go on").exists():
                await asyncio.sleep(0.01)


class Warming(kserve.Model):
    """Its engine keeps it healthy while a file is there."""

    def start(self):
        self.engine, self.is_warm = True, False

    async def start_engine(self):
        while self.ready:
            self.is_warm = (given.state / "warm").exists()
            await asyncio.sleep(0.01)

    async def healthy(self):
        return self.is_warm

    def predict(self, payload, headers=None):
        return {"predictions": ["warm"]}

    def stop(self):
        (given.state / "stopped").touch()


@kserve.model_server.app.get("/prices/{item}")
def price(item: str, count: int = 1):
    return {"total": len(item) * count}


parser = argparse.ArgumentParser(parents=[kserve.model_server.parser])
parser.add_argument("--factor", type=int, required=True)
parser.add_argument("--state", type=Path)
given = parser.parse_args()

if __name__ == "__main__":
    models = [Scale(given.model_name, given.factor), Echo("echo"), Warming("warming")]
    for model in models:
        model.load()
    kserve.ModelServer().start(models)
