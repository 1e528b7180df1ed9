"""Parameters that change on their way to the model."""

from conformance.faulty.calls import INFER
from conformance.faulty.parameters import parameters_of, set_parameters
from conformance.faulty.table import fault
from kserve_v2_conformance.extension_models import MIRROR


@fault(INFER, "parameters_reach_the_model", model=MIRROR)
def booleans_reach_the_model_as_integers(call):
    if parameters_of(call.body).get("flag"):
        set_parameters(call.body, flag=1)


@fault(INFER, "parameters_are_not_remembered", model=MIRROR)
def parameters_linger(call):
    earlier = call.memory.get("once")
    call.memory["once"] = parameters_of(call.body).get("once")
    if earlier:
        set_parameters(call.body, once=earlier)


@fault(INFER, "reserved_parameter_is_refused", model=MIRROR)
def reserved_parameters_are_ignored(call):
    set_parameters(call.body, triton_conformance=None)
