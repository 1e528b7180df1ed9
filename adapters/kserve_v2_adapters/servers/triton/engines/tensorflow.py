"""Triton's `tensorflow` backend."""

from pathlib import Path

from kserve_v2 import LoadError
from kserve_v2_adapters.frameworks.tensorflow.files import DEFAULT, read_graph_def
from kserve_v2_adapters.frameworks.tensorflow.functions import Function
from kserve_v2_adapters.frameworks.tensorflow.model import TensorFlowModel
from kserve_v2_adapters.servers.triton.config_file import Config
from kserve_v2_adapters.servers.triton.engines.configured import (
    Parameters,
    listed_tensors,
    server_inputs,
    state_outputs,
)
from kserve_v2_adapters.servers.triton.engines.graph import GraphEngine


class _ConfiguredModel(TensorFlowModel):
    max_batch_size = 0

    def __init__(self, file: Path, config: Config, parameters: Parameters) -> None:
        self.file, self._config = file, config
        options = {
            "signature": parameters.text("TF_SIGNATURE_DEF"),
            "tags": (parameters.text("TF_GRAPH_TAG") or "serve").split(","),
            "threads": parameters.number("TF_NUM_INTRA_THREADS", int, 0, 4096),
        }
        self.options = {key: value for key, value in options.items() if value}
        if parameters.text("TF_INIT_OPS_FILE"):
            raise LoadError("TF_INIT_OPS_FILE is not supported; export it as a SavedModel")

    def _read(self) -> dict[str, Function]:
        config = self._config
        if self.file.is_dir():
            functions, name = super()._read(), self.options.get("signature", DEFAULT)
            # A caller cannot choose another signature, so the others have no say in batching.
            return {name: functions[name]} if name in functions else functions
        if not (config.get("input") and config.get("output")):
            raise LoadError("a GraphDef does not name its inputs and outputs; list them all")
        inputs = (*listed_tensors(config, "input"), *server_inputs(config))
        outputs = (*listed_tensors(config, "output"), *state_outputs(config))
        return read_graph_def(self.file, [e.name for e in inputs], [e.name for e in outputs])


class TensorFlowEngine(GraphEngine):
    def _model_for(self, file: Path, parameters: Parameters) -> TensorFlowModel:
        self.config["platform"] = f"tensorflow_{'savedmodel' if file.is_dir() else 'graphdef'}"
        return _ConfiguredModel(file, self.config, parameters)
