"""Errors that are misreported, and bad requests that are quietly repaired.

A repair also proves that the check's request is wrong in the one way that it claims.
"""

import math

import numpy as np

from conformance.faulty.calls import INFER
from conformance.faulty.table import error_fault, fault
from kserve_v2_conformance.tensors import DATATYPES
from kserve_v2_conformance.wires.base import BINARY, JSON, TYPED


@error_fault(INFER, "unknown_model_fails")
def unknown_model_falls_back_to_another(call, reply):
    return call.answer({"model_name": "default", "outputs": []})


@error_fault(INFER, "unknown_model_is_the_callers_fault", "too_few_values_are_refused")
def every_error_is_internal(call, reply):
    return call.refuse(500, reply.error)


@error_fault(INFER, "unknown_model_is_named", "error_names_the_input")
def errors_say_nothing(call, reply):
    return call.refuse(400, "bad request")


@error_fault((JSON, BINARY), "errors_are_not_sent_under_200", "unknown_model_fails")
def sends_errors_under_200(call, reply):
    reply.status = 200


@error_fault((JSON, BINARY), "inference_error_has_an_error_object")
def errors_are_plain_text(call, reply):
    reply.replace_payload(reply.error.encode())


@error_fault(INFER, "error_has_no_traceback")
def errors_hold_a_traceback(call, reply):
    trace = 'Traceback (most recent call last):\n  File "model.py", line 7\nValueError: '
    return call.refuse(400, trace + reply.error)


@fault(INFER, "model_serves_after_an_error")
def bad_request_fails_the_next_one_too(call):
    if call.memory.pop(call.model, None):
        return call.refuse(500, "the worker is restarting")
    reply = call.forward()
    call.memory[call.model] = not reply.ok and call.model.startswith("echo")
    return reply


@fault(JSON, "too_few_values_are_refused")
def pads_missing_values(call):
    for entry in call["inputs"]:
        entry["data"] += [0] * (math.prod(entry["shape"]) - len(entry["data"]))


@fault(JSON, "too_many_values_are_refused")
def ignores_spare_values(call):
    for entry in call["inputs"]:
        del entry["data"][math.prod(entry["shape"]) :]


@fault(JSON, "negative_dimension_is_refused")
def infers_a_negative_dimension(call):
    for entry in call["inputs"]:
        entry["shape"] = np.reshape(entry["data"], entry["shape"]).shape


@fault(JSON, "unknown_datatype_is_refused")
def unknown_datatype_means_fp32(call):
    for entry in call["inputs"]:
        if entry["datatype"] not in DATATYPES:
            entry["datatype"] = "FP32"


@fault(JSON, "wrong_datatype_is_refused")
def casts_to_the_declared_datatype(call):
    for entry in call["inputs"]:
        if entry["datatype"] in DATATYPES:
            entry["datatype"] = "FP32"


@fault(JSON, "wrong_rank_is_refused")
def ignores_spare_dimensions(call):
    for entry in call["inputs"]:
        del entry["shape"][2:]


@fault(JSON, "wrong_fixed_dimension_is_refused", model="echo_fixed")
def crops_to_the_declared_shape(call):
    for entry in call["inputs"]:
        entry.update(shape=[2, 3, 4], data=entry["data"][:24])


@fault(JSON, "unknown_input_is_refused")
def ignores_unknown_inputs(call):
    call["inputs"] = [entry for entry in call["inputs"] if entry["name"] == "in0"]


@fault(JSON, "duplicate_input_is_refused")
def last_duplicate_input_wins(call):
    call["inputs"] = list({entry["name"]: entry for entry in call["inputs"]}.values())


@fault((JSON, BINARY, TYPED), "missing_inputs_are_refused")
def no_inputs_crash(call):
    return None if call["inputs"] else call.refuse(500, "IndexError")
