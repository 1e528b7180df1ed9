"""What all backends do between a caller's tensors and a model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kserve_v2 import Datatype, InvalidRequest, LoadError, Model, Request, ServingError
from kserve_v2_adapters.common.loading import check_options
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton import translation
from kserve_v2_adapters.servers.triton.config_file import Config, file_in, is_decoupled
from kserve_v2_adapters.servers.triton.defaults import fill_in, instances
from kserve_v2_adapters.servers.triton.rules import check_complete
from kserve_v2_adapters.servers.triton.samples import warm_up_calls, zeros
from kserve_v2_adapters.servers.triton.sequences import SequenceInputs

_OPTIONS = {
    "config": dict,
    "auto_complete": bool,
    "default_max_batch_size": int,
    "ignore_execution_env": bool,
}


@dataclass(slots=True)
class Task:
    request: Request | None  # None stands in an empty slot, and its answer goes nowhere
    inputs: Tensors  # as the model sees them


class ConfiguredModel(Model):
    """`path` is the version's folder."""

    check_outputs = False
    mix_parameters = True

    @property
    def given_config(self) -> Config:
        check_options(self.options, _OPTIONS)
        return dict(self.options["config"])

    def model_file(self, config: Config, *usual_names: str) -> Path:
        """Also names the file in the config."""
        present = (name for name in usual_names if (self.path / name).exists())
        name = config["default_model_filename"] or next(present, usual_names[0])
        config["default_model_filename"] = name
        file = file_in(self.path, name, "default_model_filename")
        if not file.exists():
            raise LoadError(f"{file} does not exist; add it, or set default_model_filename")
        return file

    def apply_config(self, completed: Config) -> None:
        """Take the specs and the settings from a config that auto-complete is done with."""
        self.config = self.reported_config = config = fill_in(completed, self.server)
        folder = self.path.parent
        try:
            check_complete(config)
            self.inputs = translation.specs(config, "input")
            self.outputs = translation.specs(config, "output")
            self.output_labels = translation.labels(config, folder)
            self.warm_up_calls = warm_up_calls(config, folder)
            has_sequences = "sequence_batching" in config
            self.sequence_inputs = SequenceInputs(config, folder) if has_sequences else None
            vars(self).update(translation.settings(config), instances=len(instances(config)))
        except LoadError as error:
            raise LoadError(f"the config of {folder}: {error}") from None
        self.platform = config["platform"] or config["backend"]
        self.streaming = is_decoupled(config)
        self._reshapes = {
            side: {each["name"]: each for each in config[side] if "reshape" in each}
            for side in ("input", "output")
        }

    def tasks_for(self, requests: Sequence[Request]) -> list[Task]:
        """A request that cannot be prepared fails here, alone."""
        tasks = []
        for request in requests:
            inputs = request.inputs
            for name, entry in self._reshapes["input"].items():
                if name in inputs:
                    inputs[name] = self._reshaped(
                        inputs[name], entry["dims"], entry["reshape"]["shape"]
                    )
            if self.sequence_inputs and (sequence := request.sequence):
                try:
                    added = self.sequence_inputs.controls(sequence.id, sequence.start, sequence.end)
                except InvalidRequest as error:
                    request.fail(error)
                    continue
                inputs = {
                    **inputs,
                    **added,
                    **self.sequence_inputs.states(sequence.state),
                    **inputs,
                }
            tasks.append(Task(request, inputs))
        if tasks and self.sequence_inputs and self.sequence_inputs.by_slot:
            return self._in_their_slots(tasks, self.sequence_inputs)
        return tasks

    def outputs_for(self, request: Request, returned: Tensors) -> Tensors:
        """Those that the caller asked for and the model made. The next state is kept."""
        if self.sequence_inputs and request.sequence:
            self.sequence_inputs.keep(returned, request.sequence.state)
        outputs = {name: returned[name] for name in request.outputs if name in returned}
        for name, entry in self._reshapes["output"].items():
            if name in outputs:
                shape, got = entry["reshape"]["shape"], list(outputs[name].shape)
                try:
                    outputs[name] = self._reshaped(outputs[name], shape, entry["dims"])
                except ValueError:
                    fault = f"the model returned shape {got}, but its reshape is {shape}"
                    raise ServingError(f'output "{name}": {fault}') from None
        return outputs

    def _reshaped(self, array: Array, old: list[int], new: list[int]) -> Array:
        rows = array.shape[: min(self.config["max_batch_size"], 1)]
        sizes = array.shape[len(rows) :]
        free = iter([size for size, given in zip(sizes, old, strict=False) if given == -1])
        return array.reshape([*rows, *(next(free, -1) if size == -1 else size for size in new)])

    def _in_their_slots(self, tasks: list[Task], sequence_inputs: SequenceInputs) -> list[Task]:
        """Under the direct strategy, a model may keep a sequence's state by its place."""
        by_slot = {t.request.sequence.slot: t for t in tasks if t.request and t.request.sequence}

        def empty() -> Task:
            like = tasks[0].inputs.items()
            inputs = {name: zeros(Datatype.of(array.dtype), array.shape) for name, array in like}
            return Task(None, inputs | sequence_inputs.controls(0, False, False, ready=False))

        return [by_slot.get(slot) or empty() for slot in range(max(by_slot) + 1)]
