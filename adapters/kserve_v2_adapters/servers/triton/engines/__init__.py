"""Runs the model files of Triton's tensor backends. Frameworks are imported on load."""

from kserve_v2_adapters.servers.triton.engines.fil import FilEngine
from kserve_v2_adapters.servers.triton.engines.onnx import OnnxEngine
from kserve_v2_adapters.servers.triton.engines.openvino import OpenVinoEngine
from kserve_v2_adapters.servers.triton.engines.tensorflow import TensorFlowEngine
from kserve_v2_adapters.servers.triton.engines.torchscript import TorchScriptEngine

__all__ = ["FilEngine", "OnnxEngine", "OpenVinoEngine", "TensorFlowEngine", "TorchScriptEngine"]
