"""A Python model: text in, text out, with concurrent requests batched."""

from kserve_v2 import Context, InvalidRequest, Model, TensorSpec


class Greeter(Model):
    inputs = [TensorSpec("name", "BYTES", [-1], text=True)]
    outputs = [TensorSpec("greeting", "BYTES", [-1])]
    max_batch_size = 64
    example = {"name": ["Ada"]}

    def predict(self, inputs: dict, context: Context) -> dict:
        if not all(inputs["name"]):
            raise InvalidRequest('input "name": a name is empty')
        salutation = context.parameters.get("salutation", "Hello")
        return {"greeting": [f"{salutation}, {name}!" for name in inputs["name"]]}
