"""A model in the style that Triton teaches. A negative first value fails that request alone."""

import json

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        declared = pb_utils.get_output_config_by_name(json.loads(args["model_config"]), "SUM")
        self.dtype = pb_utils.triton_string_to_numpy(declared["data_type"])

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        a, b = (pb_utils.get_input_tensor_by_name(request, name).as_numpy() for name in "AB")
        if a[0, 0] < 0:
            error = pb_utils.TritonError("A is negative", pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(output_tensors=[], error=error)
        return pb_utils.InferenceResponse(
            output_tensors=[
                pb_utils.Tensor("SUM", (a + b).astype(self.dtype)),
                pb_utils.Tensor("DIFFERENCE", (a - b).astype(self.dtype)),
            ]
        )
