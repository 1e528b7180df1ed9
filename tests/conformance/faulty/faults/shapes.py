"""Shapes and sizes that are mishandled."""

from dataclasses import replace

import numpy as np

from conformance.faulty.calls import INFER
from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import JSON


@fault(JSON, "nested_data_is_accepted")
def nested_data_is_read_by_column(call):
    for entry in call["inputs"]:
        entry["data"] = np.ravel(entry["data"], "F").tolist()


@reply_fault(INFER, "variable_dimensions_vary")
def squeezes_sizes_of_one(call, reply):
    rewrite_outputs(reply, lambda t: replace(t, shape=[size for size in t.shape if size != 1]))


@fault(JSON, "empty_tensor_is_carried")
def empty_data_counts_as_missing(call):
    return None if call["inputs"][0]["data"] else call.refuse(400, "data is required")


@fault(INFER, "large_tensor_is_carried")
def takes_at_most_64_kib(call):
    return call.refuse(400, "request too large") if len(call.payload) > 2**16 else None
