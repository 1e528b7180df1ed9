"""It has no config.pbtxt, and its `execute` is async."""

import triton_python_backend_utils as pb_utils
from helper import OWNER


class TritonPythonModel:
    def initialize(self, args):
        assert OWNER == "completed"  # Another model has a helper.py too.

    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "A", "data_type": "TYPE_FP32", "dims": [3]})
        config.add_input({"name": "B", "data_type": "TYPE_FP32", "dims": [3], "optional": True})
        config.add_output({"name": "SUM", "data_type": "TYPE_FP32", "dims": [3]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config

    async def execute(self, requests):
        return [await self.answer(request) for request in requests]

    async def answer(self, request):
        """With both inputs, it calls add_sub."""
        if pb_utils.get_input_tensor_by_name(request, "B") is None:
            alone = pb_utils.Tensor("SUM", request.inputs()[0].as_numpy())
            return pb_utils.InferenceResponse([alone])
        call = pb_utils.InferenceRequest(
            model_name="add_sub", inputs=request.inputs(), requested_output_names=["SUM"]
        )
        reply = await call.async_exec()
        if reply.has_error():
            raise pb_utils.TritonModelException(reply.error().message())
        return pb_utils.InferenceResponse(reply.output_tensors())
