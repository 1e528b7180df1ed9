"""What a model gets from `import triton_python_backend_utils`, in its own worker only."""

from kserve_v2_adapters.servers.triton.pb_utils import requests, responses
from kserve_v2_adapters.servers.triton.pb_utils.datatypes import (
    TRITON_STRING_TO_NUMPY,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_string_to_numpy,
    triton_to_numpy_type,
)
from kserve_v2_adapters.servers.triton.pb_utils.errors import TritonError, TritonModelException
from kserve_v2_adapters.servers.triton.pb_utils.iterator import ResponseIterator
from kserve_v2_adapters.servers.triton.pb_utils.model_config import (
    ModelConfig,
    get_input_config_by_name,
    get_output_config_by_name,
    using_decoupled_model_transaction_policy,
)
from kserve_v2_adapters.servers.triton.pb_utils.requests import (
    InferenceRequest,
    InferenceTrace,
    PreferredMemory,
)
from kserve_v2_adapters.servers.triton.pb_utils.responses import (
    InferenceResponse,
    InferenceResponseSender,
)
from kserve_v2_adapters.servers.triton.pb_utils.services import (
    Logger,
    Metric,
    MetricFamily,
    get_model_dir,
    is_model_ready,
    load_model,
    unload_model,
)
from kserve_v2_adapters.servers.triton.pb_utils.tensors import Tensor, named

TRITONSERVER_RESPONSE_COMPLETE_FINAL = responses.COMPLETE_FINAL
TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = requests.SEQUENCE_START
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = requests.SEQUENCE_END
TRITONSERVER_REQUEST_RELEASE_ALL = requests.RELEASE_ALL
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = requests.RELEASE_RESCHEDULE
TRITONSERVER_MEMORY_CPU, TRITONSERVER_MEMORY_GPU = 0, 2


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return named(inference_request.inputs(), name)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return named(inference_response.output_tensors(), name)


__all__ = [
    "TRITONSERVER_MEMORY_CPU",
    "TRITONSERVER_MEMORY_GPU",
    "TRITONSERVER_REQUEST_FLAG_SEQUENCE_END",
    "TRITONSERVER_REQUEST_FLAG_SEQUENCE_START",
    "TRITONSERVER_REQUEST_RELEASE_ALL",
    "TRITONSERVER_REQUEST_RELEASE_RESCHEDULE",
    "TRITONSERVER_RESPONSE_COMPLETE_FINAL",
    "TRITON_STRING_TO_NUMPY",
    "InferenceRequest",
    "InferenceResponse",
    "InferenceResponseSender",
    "InferenceTrace",
    "Logger",
    "Metric",
    "MetricFamily",
    "ModelConfig",
    "PreferredMemory",
    "ResponseIterator",
    "Tensor",
    "TritonError",
    "TritonModelException",
    "deserialize_bytes_tensor",
    "get_input_config_by_name",
    "get_input_tensor_by_name",
    "get_model_dir",
    "get_output_config_by_name",
    "get_output_tensor_by_name",
    "is_model_ready",
    "load_model",
    "numpy_to_triton_type",
    "serialize_byte_tensor",
    "triton_string_to_numpy",
    "triton_to_numpy_type",
    "unload_model",
    "using_decoupled_model_transaction_policy",
]
