import triton_python_backend_utils as utils


class TritonPythonModel:
    def execute(self, requests):
        inputs = (utils.get_input_tensor_by_name(each, "x").as_numpy() for each in requests)
        return [utils.InferenceResponse([utils.Tensor("y", x)]) for x in inputs]
