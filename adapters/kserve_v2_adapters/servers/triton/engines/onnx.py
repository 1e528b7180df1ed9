"""Triton's `onnxruntime` backend."""

from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.frameworks.onnx.model import OnnxModel
from kserve_v2_adapters.frameworks.onnx.providers import CPU
from kserve_v2_adapters.servers.triton.config_file import Config
from kserve_v2_adapters.servers.triton.defaults import instances
from kserve_v2_adapters.servers.triton.engines.configured import (
    Parameters,
)
from kserve_v2_adapters.servers.triton.engines.graph import GraphEngine

_GRAPH_LEVELS = {-1: "ORT_ENABLE_BASIC", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}


class _ConfiguredModel(OnnxModel):
    max_batch_size = 0

    def __init__(self, file: Path, config: Config, parameters: Parameters, instance: int) -> None:
        self.file, self._config, self._parameters = file, config, parameters
        if config.get("instance_group"):
            places = instances(config)
            _, kind, device = places[instance % len(places)]
            if kind == "GPU":
                self.options = {"device_ids": [device]}
            elif kind == "CPU":
                self.options = {"providers": [CPU]}

    def configure(self, settings: Any) -> None:
        runtime, parameters = self._runtime, self._parameters
        # 0 leaves the choice to the server, which gives each worker a share of the cores.
        for scope in ("intra", "inter"):
            if threads := parameters.number(f"{scope}_op_thread_count", int, 0, 4096):
                setattr(settings, f"{scope}_op_num_threads", threads)
        if parameters.number("execution_mode", int, 0, 1):
            settings.execution_mode = runtime.ExecutionMode.ORT_PARALLEL
        if (arena := parameters.flag("enable_mem_arena")) is not None:
            settings.enable_cpu_mem_arena = arena
        if (pattern := parameters.flag("enable_mem_pattern")) is not None:
            settings.enable_mem_pattern = pattern
        level = self._config.get("optimization", {}).get("graph", {}).get("level", 0)
        settings.graph_optimization_level = getattr(
            runtime.GraphOptimizationLevel, _GRAPH_LEVELS.get(level, "ORT_ENABLE_ALL")
        )


class OnnxEngine(GraphEngine):
    def _model_for(self, file: Path, parameters: Parameters) -> OnnxModel:
        if file.is_dir():
            file = file / "model.onnx"
        if not file.is_file():
            raise LoadError(f"{file} does not exist; put the ONNX model there")
        return _ConfiguredModel(file, self.config, parameters, self._instance)
