"""An InferResponse as a body, in JSON or with binary tensors."""

from typing import Any

from kserve_v2.front.codecs.codec import JSON, Encoded
from kserve_v2.front.codecs.json_writer import flat, write_json
from kserve_v2.protocol.datatypes import NAME_OF
from kserve_v2.protocol.messages import DECLARED_SHAPE, REGION, InferResponse
from kserve_v2.protocol.tensors import raw_view

# Whether each output goes back in binary, by name. The key None is for the rest.
BinaryOutputs = dict[str | None, bool]
_BINARY = b"content-type: application/octet-stream\r\ninference-header-content-length: %d\r\n"


def encode_response(
    binary_outputs: BinaryOutputs, spelling: str, response: InferResponse
) -> Encoded:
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
            binary.append(raw_view(array))
            entry["shape"] = array.shape
            size = {"binary_data_size": len(binary[-1])}
            entry["parameters"] = entry.get("parameters", {}) | size
        else:
            entry["data"] = flat(name, array)
    text = write_json(document, spelling)
    if not binary:
        return 200, JSON, text
    text = text if isinstance(text, bytes) else b"".join(text)  # Its length goes ahead of it.
    return 200, _BINARY % len(text), [text, *binary]
