from kserve_v2 import Model, TensorSpec


class Identity(Model):
    inputs = [TensorSpec("x", "FP32", [-1, 4])]
    outputs = [TensorSpec("y", "FP32", [-1, 4])]
    max_batch_size = 64

    def predict(self, inputs, context):
        return {"y": inputs["x"]}
