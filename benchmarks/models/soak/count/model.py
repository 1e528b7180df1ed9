from kserve_v2 import Model, TensorSpec


class Count(Model):
    inputs = [TensorSpec("x", "INT64", [-1])]
    outputs = [TensorSpec("y", "INT64", [-1])]

    def predict(self, inputs, context):
        for value in inputs["x"]:
            yield {"y": [value * 2]}
