"""Parameters that are refused, or written wrongly."""

from conformance.faulty.calls import INFER
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import HTTP, JSON, RAW, TYPED


def _refuses_parameters_of(kind, field, check):
    @fault(INFER, check, name=f"refuses_{kind.__name__}_parameters")
    def _(call):
        given = dict(call["parameters"] or {})
        given.pop("binary_data_output", None)
        if call.transport == HTTP:
            found = any(type(value) is kind for value in given.values())
        else:
            found = any(value.HasField(field) for value in given.values())
        return call.refuse(400, "unsupported type of parameter") if found else None


_refuses_parameters_of(str, "string_param", "string_parameter_is_accepted")
_refuses_parameters_of(int, "int64_param", "integer_parameter_is_accepted")
_refuses_parameters_of(bool, "bool_param", "boolean_parameter_is_accepted")
_refuses_parameters_of(float, "double_param", "float_parameter_is_accepted")


@fault((RAW, TYPED), "input_parameter_is_accepted")
def refuses_input_parameters(call):
    found = any(entry.parameters for entry in call["inputs"])
    return call.refuse(400, "unknown input parameter") if found else None


@fault((RAW, TYPED), "output_parameter_is_accepted")
def refuses_output_parameters(call):
    found = any(entry.parameters for entry in call["outputs"])
    return call.refuse(400, "unknown output parameter") if found else None


@fault(JSON, "empty_parameters_are_accepted")
def empty_parameters_crash(call):
    return call.refuse(500, "KeyError: content_type") if call["parameters"] == {} else None


@reply_fault(JSON, "response_parameters_are_an_object")
def writes_no_parameters_as_a_list(call, reply):
    reply["parameters"] = []
