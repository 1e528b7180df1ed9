"""Sums each sequence, and reports as JSON all that it was given.

The sum is in the implicit state if the model has one, and otherwise by correlation id.
"""

import json
import os
import pathlib
import time

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.instance, self.sums = args["model_instance_name"], {}

    def execute(self, requests):
        ready = [self.is_real(request) for request in requests]
        return [self.answer(request, ready) for request in requests]

    def is_real(self, request):
        flag = pb_utils.get_input_tensor_by_name(request, "READY")
        return flag is None or bool(flag.as_numpy().item())

    def answer(self, request, ready):
        if not self.is_real(request):
            return pb_utils.InferenceResponse([])
        given = {each.name(): each.as_numpy() for each in request.inputs()}
        parameters, id = json.loads(request.parameters()), request.correlation_id()
        if gate := parameters.get("gate"):
            pathlib.Path(f"{gate}.reached").touch()
            for _ in range(6000):
                if pathlib.Path(gate).exists():
                    break
                time.sleep(0.01)
        if parameters.get("die"):
            os._exit(3)
        if parameters.get("fail"):
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("asked to fail"))
        starts = request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
        before = given.get("STATE_IN", 0 if starts else self.sums.get(id))
        total = self.sums[id] = before + given["X"]
        inputs = {name: [str(array.dtype), array.tolist()] for name, array in given.items()}
        facts = {"id": id, "flags": request.flags(), "inputs": inputs, "ready": ready}
        facts["outputs"] = sorted(request.requested_output_names())
        facts["instance"] = self.instance
        text = np.full((1,) * total.ndim, json.dumps(facts, default=bytes.decode), object)
        outputs = {"SUM": total, "FACTS": text, "STATE_OUT": total}
        return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in outputs.items()])
