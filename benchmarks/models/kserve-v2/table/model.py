import numpy as np

from kserve_v2 import Model, TensorSpec


class Total(Model):
    inputs = [
        TensorSpec("id", "INT64", [-1]),
        TensorSpec("town", "BYTES", [-1]),
        TensorSpec("rooms", "INT64", [-1]),
        TensorSpec("area", "FP64", [-1]),
        TensorSpec("price", "FP64", [-1]),
    ]
    outputs = [TensorSpec("y", "FP64", [-1])]

    def predict(self, inputs, context):
        letters = sum(map(len, inputs["town"]))
        totals = [np.nansum(inputs[name]) for name in ("id", "rooms", "area", "price")]
        return {"y": np.array([letters, *totals], np.float64)}
