"""What the service works out once for each form that a model is sent."""

from dataclasses import dataclass

from kserve_v2.engine.extensions.shared_memory import take_regions
from kserve_v2.protocol.checks import check_form
from kserve_v2.protocol.classification import take_count
from kserve_v2.protocol.messages import Form, Parameters
from kserve_v2.protocol.parameters import take_declared
from kserve_v2.protocol.schedule import UNSCHEDULED, Schedule, take_schedule
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import bad_input


@dataclass(slots=True)
class Plan:
    """The model sees none of the server's own parameters, so they keep no requests apart."""

    target: Target
    form: Form  # checked, and without those parameters
    schedule: Schedule
    classes: dict[str, int]  # how many to give, by output
    input_regions: dict[str, Parameters]  # the parameters that say where in shared memory
    output_regions: dict[str, Parameters]
    null_values: dict[str, bytes]  # the text that stands for a missing value, by input
    reorders: bool  # whether the inputs came in another order than the specs'
    is_plain: bool  # whether it asks for none of these


def make_plan(target: Target, given: Form, checked: bool) -> Plan:
    """Raises InvalidRequest. A call to a model's own route is not `checked` against its specs."""
    parameters = dict(given.parameters)
    declared = take_declared(target.signature.parameters, parameters)  # even of a reserved name
    schedule = UNSCHEDULED if target.dialect.free_parameters else take_schedule(parameters)
    parameters |= declared
    of_inputs = {name: dict(each) for name, each in given.input_parameters.items()}
    of_outputs = {name: dict(each) for name, each in given.output_parameters.items()}
    classes = {name: n for name, each in of_outputs.items() if (n := take_count(name, each))}
    input_regions, output_regions = take_regions(of_inputs), take_regions(of_outputs)
    nulls = _take_null_values(given, of_inputs) if target.takes_nulls else {}
    form = Form(given.inputs, parameters, given.outputs, _filled(of_inputs), _filled(of_outputs))
    if checked:
        form = check_form(target.signature, form)
    reorders = form.inputs != given.inputs
    asks = schedule is not UNSCHEDULED or classes or input_regions or output_regions or reorders
    return Plan(
        target,
        form,
        schedule,
        classes,
        input_regions,
        output_regions,
        nulls,
        reorders,
        not (asks or nulls),
    )


def _take_null_values(form: Form, of_inputs: dict[str, Parameters]) -> dict[str, bytes]:
    texts = {}
    for name, dtype, _ in form.inputs:
        if (text := of_inputs.get(name, {}).pop("null_value", None)) is not None:
            if type(text) is not str or not dtype.hasobject:
                fault = '"null_value" must be text, on a BYTES input; send a missing number as NaN'
                raise bad_input(name, fault)
            texts[name] = text.encode()
    return texts


def _filled(parameters: dict[str, Parameters]) -> dict[str, Parameters]:
    return {name: each for name, each in parameters.items() if each}
