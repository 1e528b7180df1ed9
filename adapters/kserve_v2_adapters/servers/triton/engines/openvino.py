"""Triton's `openvino` backend."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.graph_model import with_free_rows
from kserve_v2_adapters.common.tensors import Tensors
from kserve_v2_adapters.frameworks.openvino.model import OpenVinoModel
from kserve_v2_adapters.servers.triton.config_file import Config
from kserve_v2_adapters.servers.triton.engines.configured import Parameters, listed_tensors
from kserve_v2_adapters.servers.triton.engines.graph import GraphEngine

_PROPERTIES = ("PERFORMANCE_HINT", "NUM_STREAMS", "INFERENCE_NUM_THREADS")


class _ConfiguredModel(OpenVinoModel):
    max_batch_size = 0

    def __init__(self, file: Path, config: Config, parameters: Parameters) -> None:
        self.file, self._config = file, config
        self.known_names = {e["name"] for side in ("input", "output") for e in config.get(side, ())}
        properties = {key: text.upper() for key in _PROPERTIES if (text := parameters.text(key))}
        if _says_yes(parameters, "HINT_BF16"):
            properties["INFERENCE_PRECISION_HINT"] = "bf16"
        device = parameters.text("TARGET_DEVICE") or "CPU"
        self.options = {"device": device, "properties": properties}
        self._reshapes = _says_yes(parameters, "RESHAPE_IO_LAYERS")
        self._pads = _says_yes(parameters, "ENABLE_BATCH_PADDING")
        if parameters.text("CPU_EXTENSION_PATH"):
            raise LoadError("CPU_EXTENSION_PATH is not supported; load it in a Python model")

    def adjust(self, graph: Any) -> None:
        if self._reshapes:
            tensors = listed_tensors(self._config, "input")
            graph.reshape({each.name: list(each.shape) for each in tensors if each.shape})

    def _open(self) -> None:
        super()._open()
        rows = self._config.get("max_batch_size")
        self._pads &= all(spec.shape[:1] == (rows,) for spec in self.inputs)
        if self._pads:
            self.inputs = list(map(with_free_rows, self.inputs))
            self.outputs = list(map(with_free_rows, self.outputs))

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        if not self._pads:
            return super().run(inputs, outputs)
        rows, whole = len(next(iter(inputs.values()))), self._config["max_batch_size"]
        padded = {
            name: np.pad(array, [(0, whole - rows)] + [(0, 0)] * (array.ndim - 1))
            for name, array in inputs.items()
        }
        return {name: array[:rows] for name, array in super().run(padded, outputs).items()}


class OpenVinoEngine(GraphEngine):
    def _model_for(self, file: Path, parameters: Parameters) -> OpenVinoModel:
        return _ConfiguredModel(file, self.config, parameters)


def _says_yes(parameters: Parameters, name: str) -> bool:
    text = (parameters.text(name) or "no").lower()
    if text not in ("yes", "no"):
        raise LoadError(f'parameter "{name}" must be "YES" or "NO"')
    return text == "yes"
