"""An InferResponse as a body, in JSON or with binary tensors."""

from typing import Any

import orjson

from kserve_v2.front.codecs.json_data import MISREAD_FP32, respell, to_json
from kserve_v2.front.codecs.v2_requests import BinaryOutputs
from kserve_v2.protocol.datatypes import NAME_OF
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.messages import DECLARED_SHAPE, REGION, InferResponse
from kserve_v2.protocol.tensors import to_raw

_NUMPY = orjson.OPT_SERIALIZE_NUMPY


def encode_response(
    response: InferResponse, binary_outputs: BinaryOutputs, dialect: Dialect
) -> tuple[bytes, list[bytes]]:
    """The JSON, and the binary tensors that follow it."""
    document: dict[str, Any] = {"model_name": response.model_name}
    if response.model_version:
        document["model_version"] = response.model_version
    if response.id:
        document["id"] = response.id
    if response.parameters:
        document["parameters"] = response.parameters
    entries = document["outputs"] = []
    binary = []
    for name, array in (response.outputs or {}).items():
        entry: dict[str, Any] = {
            "name": name,
            "datatype": NAME_OF[array.dtype],
            "shape": array.shape,
        }
        entries.append(entry)
        if response.output_parameters and name in response.output_parameters:
            if REGION in response.output_parameters[name]:
                continue  # Triton's C++ client takes any parameters to mean binary data.
            parameters = dict(response.output_parameters[name])
            entry["shape"] = parameters.pop(DECLARED_SHAPE, array.shape)
            if parameters:
                entry["parameters"] = parameters
        if binary_outputs and binary_outputs.get(name, binary_outputs.get(None)):
            binary.append(to_raw(array))
            entry["shape"] = array.shape
            size = {"binary_data_size": len(binary[-1])}
            entry["parameters"] = entry.get("parameters", {}) | size
        else:
            entry["data"] = to_json(name, array)
    text = orjson.dumps(document, option=_NUMPY)
    # Cheaper than searching every tensor for values that are seldom there.
    if text.find(b"null") >= 0 or text.find(MISREAD_FP32) >= 0:
        for entry in entries:
            if "data" in entry:
                entry["data"] = respell(entry["data"], dialect.non_finite)
        text = orjson.dumps(document, option=_NUMPY)
    return text, binary
