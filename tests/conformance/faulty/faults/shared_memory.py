"""Regions that are misreported, misplaced or unguarded."""

from conformance.faulty.calls import REGION_STATUS, REGISTER, UNREGISTER
from conformance.faulty.parameters import parameters_of, set_parameters
from conformance.faulty.table import error_fault, fault
from kserve_v2_conformance.extension_models import CLASSIFIER
from kserve_v2_conformance.wires.base import JSON, RAW

CUDA_STATUS = ("GET /v2/cudasharedmemory/status", "CudaSharedMemoryStatus")
INFER = (JSON, RAW)


@fault(REGION_STATUS, "system_memory_status_is_a_list")
def no_regions_are_an_error(call):
    return call.refuse(404, "there are no regions")


@fault(CUDA_STATUS, "cuda_memory_status_is_a_list")
def cuda_status_has_a_nameless_region(call):
    return call.answer({"regions": {"a": {"byte_size": 8}}})


@error_fault(REGION_STATUS, "unknown_region_has_no_status")
def unknown_region_has_an_empty_status(call, reply):
    return call.answer({})


@fault(REGISTER, "registered_region_has_a_status", "region_starts_at_its_offset", model=CLASSIFIER)
def a_regions_offset_is_ignored(call):
    call["offset"] = 0


@fault(UNREGISTER, "unregistered_region_is_gone")
def the_first_unregister_does_nothing(call):
    call.memory["lazy"] = not call.memory.get("lazy")
    return call.answer({}) if call.memory["lazy"] else None


@error_fault(REGISTER, "region_name_in_use_is_refused")
def a_region_may_be_registered_twice(call, reply):
    return call.answer({})


def _shared(call):
    tensors = (*call["inputs"], *(call["outputs"] or ()))
    return [each for each in tensors if "shared_memory_region" in parameters_of(each)]


@fault(
    INFER,
    "input_is_read_from_shared_memory",
    "output_is_written_to_shared_memory",
    "span_outside_its_region_is_refused",
    model=CLASSIFIER,
)
def a_tensors_offset_is_ignored(call):
    for tensor in _shared(call):
        set_parameters(tensor, shared_memory_offset=None)


@fault(INFER, "output_too_large_for_its_span_fails", model=CLASSIFIER)
def outputs_overrun_their_span(call):
    for tensor in _shared(call):
        set_parameters(tensor, shared_memory_byte_size=1024)


@fault(INFER, "input_in_an_unknown_region_is_refused", model=CLASSIFIER)
def an_unknown_region_crashes(call):
    return call.refuse(500, "KeyError") if _shared(call) else None
