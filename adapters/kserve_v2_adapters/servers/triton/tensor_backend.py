"""Serves the backends that take one merged batch, which is all but Python's."""

from collections.abc import Sequence

import numpy as np

from kserve_v2 import LoadError, Request, ServingError
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton.backends import BACKENDS
from kserve_v2_adapters.servers.triton.config_file import Config, is_decoupled
from kserve_v2_adapters.servers.triton.configured_model import ConfiguredModel
from kserve_v2_adapters.servers.triton.engines import (
    FilEngine,
    OnnxEngine,
    OpenVinoEngine,
    TensorFlowEngine,
    TorchScriptEngine,
)
from kserve_v2_adapters.servers.triton.engines.graph import GraphEngine
from kserve_v2_adapters.servers.triton.ragged import batch_inputs, scatter

_ENGINES: dict[str, type[FilEngine | GraphEngine | TorchScriptEngine]] = {
    "fil": FilEngine,
    "onnxruntime": OnnxEngine,
    "openvino": OpenVinoEngine,
    "pytorch": TorchScriptEngine,
    "tensorflow": TensorFlowEngine,
}


class TensorModel(ConfiguredModel):
    def load(self) -> None:
        config, options = self.given_config, self.options
        backend = config["backend"]
        _check_fits(config)
        file = self.model_file(config, *BACKENDS[backend].files or [FilEngine.default_file(config)])
        place = {"instance": self.instance_index} if backend == "onnxruntime" else {}
        self._engine = _ENGINES[backend](
            file, config, options["auto_complete"], options["default_max_batch_size"], **place
        )
        self.apply_config(self._engine.config)
        self.load_notes = list(self._engine.notes)
        if backend not in ("onnxruntime", "tensorflow") and any(
            each["gpus"] for each in config["instance_group"]
        ):
            self.load_notes.append(f"the GPU is not used: {backend} models run on the CPU")
        self._ragged = {spec.name for spec in self.inputs if spec.ragged}
        self._scattered = {
            name: entry["source_input"][0]
            for entry in self.config["batch_output"]
            for name in entry["target_name"]
        }

    def execute(self, requests: Sequence[Request]) -> None:
        tasks = self.tasks_for(requests)
        if not tasks:
            return
        wanted = dict.fromkeys(name for request in requests for name in request.outputs)
        wanted |= dict.fromkeys(self.sequence_inputs.state_inputs if self.sequence_inputs else ())
        inputs = [task.inputs for task in tasks]
        if self.config["max_batch_size"]:
            merged = self._engine.run(self._merged(inputs), list(wanted))
            pieces = {name: self._cut(name, array, inputs) for name, array in merged.items()}
            answers = [{name: each[i] for name, each in pieces.items()} for i in range(len(tasks))]
        else:
            answers = [self._engine.run(each, list(wanted)) for each in inputs]
        for task, answer in zip(tasks, answers, strict=True):
            if task.request:
                task.request.send(self.outputs_for(task.request, answer))

    def _merged(self, inputs: list[Tensors]) -> Tensors:
        merged = batch_inputs(self.config, inputs)
        for name in inputs[0]:
            arrays = [each[name].ravel() if name in self._ragged else each[name] for each in inputs]
            merged[name] = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        return merged

    def _cut(self, name: str, array: Array, inputs: list[Tensors]) -> list[Array]:
        if name in self._scattered:
            return scatter(name, array, [each[self._scattered[name]] for each in inputs])
        rows = [len(next(iter(each.values()))) for each in inputs]
        if array.shape[:1] != (sum(rows),):
            raise ServingError(
                f'output "{name}": the model returned shape {list(array.shape)} for {sum(rows)} '
                "rows of input; with max_batch_size above 0 it must return a row for each row"
            )
        return np.split(array, np.cumsum(rows)[:-1]) if len(rows) > 1 else [array]


def _check_fits(config: Config) -> None:
    if is_decoupled(config) or config.get("sequence_batching", {}).get("iterative_sequence"):
        raise LoadError(
            f"a {config['backend']} model gives one answer; remove decoupled or iterative"
        )
    inputs = {entry["name"] for entry in config["input"]}
    for entry in config["batch_input"] + config["batch_output"]:
        sources = entry["source_input"]
        if len(sources) != 1 or sources[0] not in inputs or not config["max_batch_size"]:
            raise LoadError(
                f"the batch tensor {entry['target_name']} needs one of the inputs as its "
                "source_input, and a max_batch_size above 0"
            )
