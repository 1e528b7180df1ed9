import os

from kserve_v2 import Model, TensorSpec


class Double(Model):
    inputs = [TensorSpec("x", "INT64", [-1])]
    outputs = [TensorSpec("y", "INT64", [-1]), TensorSpec("pid", "INT64", [-1], default=False)]
    max_batch_size = 32

    def predict(self, inputs, context):
        x = inputs["x"]
        if (x < 0).any():
            raise ValueError("a negative value")
        return {"y": x * 2, "pid": [os.getpid()] * len(x)}
