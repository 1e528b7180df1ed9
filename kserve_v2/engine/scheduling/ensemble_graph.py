"""What is known of an ensemble's steps before any request: their order, and whether they fit."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from kserve_v2.api.source import Ensemble, Step
from kserve_v2.protocol.errors import LoadError, listed, quoted
from kserve_v2.protocol.specs import Signature, TensorSpec


def steps_for(ensemble: Ensemble, outputs: Iterable[str]) -> list[Step]:
    """The steps that these outputs need, each after those that feed it."""
    steps = ensemble.steps
    maker = {tensor: index for index, step in enumerate(steps) for tensor in step.outputs.values()}
    feeders: dict[int, list[int]] = {}
    needed = [maker[tensor] for tensor in outputs if tensor in maker]
    while needed:
        if (index := needed.pop()) not in feeders:
            feeders[index] = [maker[each] for each in steps[index].inputs.values() if each in maker]
            needed += feeders[index]
    return [steps[index] for index in TopologicalSorter(feeders).static_order()]


def check_members(ensemble: Ensemble, members: Sequence[Signature]) -> None:
    """Raises LoadError unless every tensor has one maker, and all who use it agree on it."""
    made: dict[str, tuple[str, TensorSpec | None]] = {
        spec.name: ("the ensemble's input", spec) for spec in ensemble.inputs
    }
    used = [("the ensemble's output", spec.name, spec) for spec in ensemble.outputs]
    for step, member in zip(ensemble.steps, members, strict=True):
        model = f"model {quoted(step.model)}"
        _check_names(model, "input", step.inputs, member.inputs_by_name, member.check_inputs)
        _check_names(model, "output", step.outputs, member.outputs_by_name, True)
        for spec in member.inputs if member.check_inputs else ():
            if spec.name in step.inputs:
                used.append((f"{model}'s input", step.inputs[spec.name], spec))
            elif not spec.optional:
                raise LoadError(f"{model} needs {quoted(spec.name)}; add it to its input_map")
        for name, tensor in step.outputs.items():
            if tensor in made:
                raise LoadError(
                    f"tensor {quoted(tensor)} is both {made[tensor][0]} and {model}'s output; "
                    "give each its own name"
                )
            made[tensor] = f"{model}'s output", member.outputs_by_name.get(name)
    read = [tensor for step in ensemble.steps for tensor in step.inputs.values()]
    for tensor in read + [spec.name for spec in ensemble.outputs]:
        if tensor not in made:
            raise LoadError(f"no step makes tensor {quoted(tensor)}; add it to an output_map")
    for spec in ensemble.inputs:
        if spec.name not in read:
            raise LoadError(f"no step reads input {quoted(spec.name)}; add it to an input_map")
    for user, tensor, spec in used:
        maker, given = made[tensor]
        if given and (given.datatype is not spec.datatype or not _shapes_agree(given, spec)):
            raise LoadError(
                f"tensor {quoted(tensor)} is {given.datatype} {list(given.shape)} as {maker}, "
                f"but {spec.datatype} {list(spec.shape)} as {user}; make the two agree"
            )
    try:
        steps_for(ensemble, made)
    except CycleError as cycle:
        names = listed(ensemble.steps[index].model for index in cycle.args[1])
        raise LoadError(f"the steps wait for one another in a circle: {names}") from None
    needed = steps_for(ensemble, (spec.name for spec in ensemble.outputs))
    for step in ensemble.steps:
        if step not in needed:
            raise LoadError(
                f"step {quoted(step.model)} leads to no output of the ensemble, so it would never "
                "run; use one of its outputs, or remove it"
            )


def _check_names(
    model: str, side: str, mapped: Iterable[str], known: Mapping[str, TensorSpec], strict: bool
) -> None:
    for name in mapped:
        if strict and known and name not in known:
            raise LoadError(
                f"{model} has no {side} {quoted(name)}, only {listed(known)}; "
                f"the keys of an {side}_map are the step's own tensors"
            )


def _shapes_agree(one: TensorSpec, other: TensorSpec) -> bool:
    """Only one of the two may have a batch dimension."""
    short, long = sorted((one.shape, other.shape), key=len)
    if len(long) == len(short) + 1 and long[0] == -1:
        long = long[1:]
    return len(short) == len(long) and all(
        a == b or -1 in (a, b) for a, b in zip(short, long, strict=True)
    )


def output_labels(
    ensemble: Ensemble, members: Sequence[Mapping[str, Sequence[str]]]
) -> dict[str, Sequence[str]]:
    """An output with no labels of its own has those of the step that makes it."""
    inherited = {
        tensor: labels[name]
        for step, labels in zip(ensemble.steps, members, strict=True)
        for name, tensor in step.outputs.items()
        if name in labels
    }
    return {**inherited, **ensemble.output_labels}
