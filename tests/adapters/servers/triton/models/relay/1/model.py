"""Async and decoupled: passes on the replies of `count`. With `meet`, callers wait in pairs."""

import asyncio
import json

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.pair = asyncio.Barrier(2)

    async def execute(self, requests):
        for request in requests:
            if json.loads(request.parameters()).get("meet"):
                await asyncio.wait_for(self.pair.wait(), 30)
            sender = request.get_response_sender()
            call = pb_utils.InferenceRequest(
                model_name="count", requested_output_names=["I"], inputs=request.inputs()
            )
            for reply in await call.async_exec(decoupled=True):
                if reply.output_tensors():
                    sender.send(pb_utils.InferenceResponse(reply.output_tensors()))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
