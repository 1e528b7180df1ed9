"""Counts down from N, one number a call, by handing the request back to the scheduler."""

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.left = {}

    def execute(self, requests):
        for request in requests:
            given = {each.name(): each.as_numpy().item() for each in request.inputs()}
            left = self.left[given["ID"]] = (
                given["N"] if given["START"] else self.left[given["ID"]] - 1
            )
            response = pb_utils.InferenceResponse([pb_utils.Tensor("I", np.array([[left]], "i4"))])
            if left:
                request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
            flags = 0 if left else pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            request.get_response_sender().send(response, flags)
