"""Triton's `pytorch` backend."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path

from kserve_v2 import Datatype, LoadError
from kserve_v2_adapters.common.loading import thread_count
from kserve_v2_adapters.common.tensors import Array, Tensors, listed, quoted
from kserve_v2_adapters.frameworks.torch.files import TRAINING_WARNING, read_program
from kserve_v2_adapters.servers.triton.config_file import Config, data_type
from kserve_v2_adapters.servers.triton.engines.configured import (
    ConfigTensor,
    Parameters,
    listed_tensors,
    server_inputs,
    state_outputs,
)


class TorchScriptEngine:
    """Nothing is auto-completed, as in Triton."""

    def __init__(
        self, file: Path, config: Config, auto_complete: bool, default_max_batch_size: int = 4
    ) -> None:
        if not file.is_file():
            raise LoadError(f"{file} does not exist; put the TorchScript model there")
        if not config.get("input") or not config.get("output"):
            raise LoadError("a PyTorch model needs its input and output listed in config.pbtxt")
        self.config = copy.deepcopy(config)
        self.program = read_program(file)
        self.notes = [TRAINING_WARNING] if self.program.is_training else []
        self._apply(Parameters(config))
        inputs, made = listed_tensors(config, "input"), list(server_inputs(config))
        self._arguments = self._match_inputs(inputs, made)
        self._check_inputs([*inputs, *made])
        outputs, states = listed_tensors(config, "output"), list(state_outputs(config))
        self._outputs = {each.name: each for each in (*outputs, *states)}
        self._places = _places(outputs, states)
        self._check_outputs()

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        result = self.program.call({self._arguments[name]: each for name, each in inputs.items()})
        answers = {}
        for name in outputs or self._outputs:
            source = self._source(name, result.names, result.is_dict)
            if source not in result.values:
                raise RuntimeError(
                    f"output {quoted(name)} is not among the model's {len(result.values)} "
                    f"results ({listed(result.values)}); correct config.pbtxt"
                )
            answers[name] = _as_configured(self._outputs[name], result.values[source])
        return answers

    def _source(self, name: str, returned: Sequence[str], is_dict: bool) -> str | None:
        if is_dict and (name in returned or _index(name) is None):
            return name
        place = self._places[name]
        return returned[place] if place < len(returned) else None

    def _apply(self, parameters: Parameters) -> None:
        import torch

        self.program.inference_mode = parameters.flag("INFERENCE_MODE") is not False
        self.program.optimized_execution = not parameters.flag("DISABLE_OPTIMIZED_EXECUTION")
        intra = parameters.number("INTRA_OP_THREAD_COUNT", int, -1, 4096) or 0
        if threads := intra if intra > 0 else thread_count({}):
            torch.set_num_threads(threads)
        inter = parameters.number("INTER_OP_THREAD_COUNT", int, -1, 4096) or 0
        if inter > 0 and inter != torch.get_num_interop_threads():
            try:
                torch.set_num_interop_threads(inter)
            except RuntimeError:
                self.notes.append(
                    'parameter "INTER_OP_THREAD_COUNT" is ignored: this process has already set it'
                )
        self.notes += parameters.notes()

    def _match_inputs(self, inputs: list[ConfigTensor], made: list[ConfigTensor]) -> dict[str, str]:
        """The argument of `forward`, or the key of its dict, that each input goes to."""
        arguments = [spec.name for spec in self.program.arguments]
        names = [each.name for each in (*inputs, *made)]
        if self.program.takes_dict or set(names) <= set(arguments):
            return {name: name for name in names}
        places = _places(inputs, made)
        if all(each.name in arguments for each in inputs):
            places |= {name: arguments.index(name) for name in names if name in arguments}
        for name, place in places.items():
            if place >= len(arguments):
                raise LoadError(
                    f"input {quoted(name)} would be argument {place}, counting from 0, but forward "
                    f"takes {listed(arguments)}; name the inputs after those"
                )
        return {name: arguments[place] for name, place in places.items()}

    def _check_inputs(self, tensors: Sequence[ConfigTensor]) -> None:
        for spec in self.program.arguments:
            feeding = [each for each in tensors if self._arguments[each.name] == spec.name]
            where = f"forward's argument {quoted(spec.name)}"
            if len(feeding) > 1:
                names = listed(each.name for each in feeding)
                raise LoadError(f"inputs {names} all go to {where}; give each its own index")
            if not spec.optional and (not feeding or feeding[0].optional):
                raise LoadError(
                    f"{where} has no default; list it as a required input in config.pbtxt"
                )
            for tensor in feeding:
                if self.program.outputs:  # Only an exported program insists on its tensors.
                    tensor.check_rows("input", spec, self.config.get("max_batch_size", 0))
                    tensor.check("input", spec)
                elif (tensor.data_type == "TYPE_STRING") != (spec.datatype is Datatype.BYTES):
                    raise LoadError(
                        f"input {quoted(tensor.name)} is {tensor.data_type}, which does not suit "
                        f"{where}; TYPE_STRING goes with List[str], and other types with Tensor"
                    )
        most_rows = self.program.most_rows
        if most_rows and self.config.get("max_batch_size", 0) > most_rows:
            raise LoadError(
                f"the model was exported for at most {most_rows} rows; lower max_batch_size to that"
            )

    def _check_outputs(self) -> None:
        program = self.program
        if program.result_names is None:
            return
        specs = {spec.name: spec for spec in program.outputs}
        for name, tensor in self._outputs.items():
            source = self._source(name, program.result_names, program.returns_dict)
            if source not in program.result_names:
                raise LoadError(
                    f"output {quoted(name)} is not among the model's {len(program.result_names)} "
                    f"results ({listed(program.result_names)}); correct config.pbtxt"
                )
            if source in specs:
                tensor.check("output", specs[source])


def _index(name: str) -> int | None:
    found = re.search(r"__([0-9]+)$", name)
    return int(found[1]) if found else None


def _places(tensors: Sequence[ConfigTensor], made: Sequence[ConfigTensor]) -> dict[str, int]:
    """By `<name>__<index>` if all of `tensors` have that form, or else by the config's order."""
    all_indexed = all(_index(each.name) is not None for each in tensors)
    places = {}
    for order, tensor in enumerate((*tensors, *made)):
        index = _index(tensor.name) if all_indexed or order >= len(tensors) else None
        places[tensor.name] = order if index is None else index
    return places


def _as_configured(tensor: ConfigTensor, array: Array) -> Array:
    returned = data_type(Datatype.of(array.dtype))
    if array.size and tensor.data_type and returned != tensor.data_type:
        raise RuntimeError(
            f"output {quoted(tensor.name)} is {tensor.data_type} in config.pbtxt, but the model "
            f"returned {returned}; correct its data_type"
        )
    # A list of strings has one dimension, and a scalar none, whatever the config calls them.
    is_list = array.dtype.hasobject and array.ndim == 1
    if tensor.shape and (is_list or not array.ndim):
        return array.reshape(-1, *(abs(size) for size in tensor.shape[1:]))
    return array
