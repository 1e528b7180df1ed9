"""Returns each input. The parameter `by` names a library to pass it through, by DLPack."""

import importlib
import json

import triton_python_backend_utils as pb_utils


def copy(tensor, by):
    name = f"{tensor.name()}_OUT"
    if by == "capsule" or (not by and tensor.name() == "BF16"):
        return pb_utils.Tensor.from_dlpack(name, tensor.to_dlpack())
    if by == "torch":
        dlpack = importlib.import_module("torch.utils.dlpack")
        doubled = dlpack.from_dlpack(tensor.to_dlpack()) * 2
        return pb_utils.Tensor.from_dlpack(name, dlpack.to_dlpack(doubled))
    if by == "torch object":
        doubled = importlib.import_module("torch").from_dlpack(tensor) * 2
        return pb_utils.Tensor.from_dlpack(name, doubled)
    if by == "numpy":
        array = importlib.import_module("numpy").from_dlpack(tensor)
        return pb_utils.Tensor.from_dlpack(name, array.copy())
    return pb_utils.Tensor(name, tensor.as_numpy())


class TritonPythonModel:
    def execute(self, requests):
        return [
            pb_utils.InferenceResponse(
                [
                    copy(each, json.loads(request.parameters()).get("by"))
                    for each in request.inputs()
                ]
            )
            for request in requests
        ]
