"""A backend whose file describes its tensors: its config is completed from it, and checked."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from kserve_v2 import LoadError, TensorSpec
from kserve_v2_adapters.common.graph_model import GraphModel
from kserve_v2_adapters.common.tensors import Tensors, listed, quoted
from kserve_v2_adapters.servers.triton.config_file import Config, data_type
from kserve_v2_adapters.servers.triton.engines.configured import (
    ConfigTensor,
    Parameters,
    listed_tensors,
    server_inputs,
    state_outputs,
)

_SCHEDULERS = ("dynamic_batching", "sequence_batching")


class GraphEngine(ABC):
    def __init__(
        self,
        file: Path,
        config: Config,
        auto_complete: bool,
        default_max_batch_size: int = 4,
        instance: int = 0,
    ) -> None:
        self.config, self._instance = copy.deepcopy(config), instance
        parameters = Parameters(config)
        self.model = self._model_for(file, parameters)
        self.model.load()
        self.notes = parameters.notes()
        if any(config.get("optimization", {}).get("execution_accelerators", {}).values()):
            self.notes.append(
                "execution_accelerators is ignored: the graph runs at its own precision"
            )
        self._specs = {
            "input": {spec.name: spec for spec in self.model.inputs},
            "output": {spec.name: spec for spec in self.model.outputs},
        }
        needs_scheduler = auto_complete and self._complete(default_max_batch_size)
        self._check("input", [*listed_tensors(self.config, "input"), *server_inputs(self.config)])
        self._check("output", [*listed_tensors(self.config, "output"), *state_outputs(self.config)])
        self._check_nothing_is_missing()
        if needs_scheduler:
            self._add_dynamic_batching()
        # A config cannot describe a scalar, so it says [1].
        self._scalar_inputs = self._scalars("input")
        self._scalar_outputs = self._scalars("output") - {
            entry["name"] for entry in self.config["output"] if "reshape" in entry
        }

    @abstractmethod
    def _model_for(self, file: Path, parameters: Parameters) -> GraphModel:
        """Not yet loaded. It reads the parameters that it acts on, now or as it loads."""

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        feed = {
            name: array.reshape(()) if name in self._scalar_inputs else array
            for name, array in inputs.items()
        }
        return {
            name: array.reshape(1) if name in self._scalar_outputs else array
            for name, array in self.model.run(feed, outputs).items()
        }

    def _scalars(self, side: str) -> set[str]:
        return {name for name, spec in self._specs[side].items() if not spec.shape}

    def _required_inputs(self) -> list[TensorSpec]:
        return [spec for spec in self.model.inputs if not spec.optional]

    def _complete(self, default_max_batch_size: int) -> bool:
        """Fill in the config. Returns whether Triton would add dynamic batching."""
        config = self.config
        # As in Triton, a config that lists both sides keeps its batch size and its scheduler.
        is_partial = not (config.get("input") and config.get("output"))
        can_batch = is_partial and self._can_batch()
        if can_batch and not config.get("max_batch_size"):
            config["max_batch_size"] = default_max_batch_size
        for side, specs, made in (
            ("input", self._required_inputs(), server_inputs(config)),
            ("output", self.model.outputs, state_outputs(config)),
        ):
            if not config.get(side):
                taken = {each.name for each in made}
                config[side] = [{"name": spec.name} for spec in specs if spec.name not in taken]
            for entry in config[side]:
                if spec := self._specs[side].get(entry["name"]):
                    self._complete_tensor(side, entry, spec)
        has_scheduler = any(name in config for name in _SCHEDULERS)
        return can_batch and config["max_batch_size"] > 1 and not has_scheduler

    def _can_batch(self) -> bool:
        specs = [*self._required_inputs(), *self.model.outputs]
        if not all(s.shape[:1] == (-1,) and self.model.has_known_rank(s.name) for s in specs):
            return False
        # With no batch size, dims that are as long as the model's shape already hold the rows.
        return bool(self.config.get("max_batch_size")) or not any(
            tensor.shape is not None and len(tensor.shape) == len(spec.shape)
            for side, known in self._specs.items()
            for tensor in listed_tensors(self.config, side)
            if (spec := known.get(tensor.name))
        )

    def _complete_tensor(self, side: str, entry: Config, spec: TensorSpec) -> None:
        if entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
            entry["data_type"] = data_type(spec.datatype)
        if entry.get("dims"):
            return
        if not self.model.has_known_rank(spec.name):
            raise LoadError(
                f"the graph gives no shape for {side} {quoted(spec.name)}; "
                "list it with its dims in config.pbtxt"
            )
        is_batched = bool(self.config.get("max_batch_size"))
        dims = list(spec.shape[1:] if is_batched else spec.shape)
        entry["dims"] = dims or [1]
        if is_batched and not dims:
            entry["reshape"] = {"shape": []}

    def _check(self, side: str, tensors: Sequence[ConfigTensor]) -> None:
        known = self._specs[side]
        for tensor in tensors:
            spec = known.get(tensor.name)
            if spec is None:
                raise LoadError(
                    f"config.pbtxt names the {side} {quoted(tensor.name)}, but the model has "
                    f"{listed(known)}; use those names"
                )
            if tensor.optional and not spec.optional:
                raise LoadError(
                    f"input {quoted(tensor.name)} is optional in config.pbtxt, but the model "
                    "needs it; remove optional"
                )
            has_rank = self.model.has_known_rank(spec.name)
            if has_rank:
                tensor.check_rows(side, spec, self.config.get("max_batch_size", 0))
            tensor.check(side, spec, has_rank)

    def _check_nothing_is_missing(self) -> None:
        config = self.config
        fed = {each.name for each in (*listed_tensors(config, "input"), *server_inputs(config))}
        if missing := [spec.name for spec in self._required_inputs() if spec.name not in fed]:
            raise LoadError(f"the model needs the input {listed(missing)}; add it to config.pbtxt")
        if not config.get("output"):
            raise LoadError(
                f"config.pbtxt lists no output; add some of {listed(self._specs['output'])}"
            )

    def _add_dynamic_batching(self) -> None:
        tensors = listed_tensors(self.config, "input")
        if self.config.get("batch_input") or any(each.shape is None for each in tensors):
            limit, reason = 0, "ragged inputs cannot be probed"
        else:
            limit, reason = self.model.judge_batching(
                [self._specs["input"][each.name] for each in tensors]
            )
        if limit:
            self.config["dynamic_batching"] = {}
        else:
            self.notes.append(
                f"requests are not merged, though Triton would merge them ({reason}); if each "
                "row's answer depends on that row alone, add dynamic_batching {} to config.pbtxt"
            )
