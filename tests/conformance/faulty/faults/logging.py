"""Log settings that are missing, or do not change."""

from conformance.faulty.calls import LOGGING
from conformance.faulty.table import error_fault, reply_fault
from kserve_v2_conformance.wires.base import HTTP


@reply_fault(LOGGING, "log_settings_are_listed")
def log_format_is_left_out(call, reply):
    del (reply.body if call.transport == HTTP else reply["settings"])["log_format"]


@reply_fault(LOGGING, "log_setting_can_be_changed")
def log_info_is_stuck(call, reply):
    if call.transport == HTTP:
        reply["log_info"] = True
    else:
        reply["settings"]["log_info"].bool_param = True


@error_fault(LOGGING, "log_setting_must_have_its_type")
def a_bad_log_setting_is_ignored(call, reply):
    return call.answer({})
