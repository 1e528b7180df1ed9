"""Which requests may share a call, and how a split request's answers are joined."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Form, InferResponse, RawHeaders
from kserve_v2.protocol.outputs import bad_output
from kserve_v2.protocol.specs import Signature


class BatchKeys:
    """Keys that are equal for requests that differ only in their rows."""

    def __init__(
        self, signature: Signature, vary_headers: Iterable[str], exact: bool = False
    ) -> None:
        """`exact` keys tell parameters apart even for a model that takes them mixed."""
        self._vary_headers = frozenset(name.encode() for name in vary_headers)
        self._ragged = frozenset(spec.name for spec in signature.inputs if spec.ragged)
        self._by_parameters = exact or not signature.mix_parameters
        # With no known outputs, "all of them" cannot be joined with another caller's list.
        self._by_outputs = not signature.outputs

    def of(self, form: Form) -> Hashable:
        """As text, whose hash is kept, and in which 1, 1.0 and True differ."""
        key: list[Any] = [
            (name, dtype.name, None if name in self._ragged else shape[1:])
            for name, dtype, shape in form.inputs
        ]
        if self._by_parameters:
            key += map(_in_order, (form.parameters, form.input_parameters, form.output_parameters))
        if self._by_outputs:
            key.append(form.outputs)
        return repr(key)

    def with_headers(self, key: Hashable, headers: RawHeaders) -> Hashable:
        varying = (header for header in headers if header[0] in self._vary_headers)
        return key, *sorted(varying, key=lambda header: header[0])


def _in_order(values: dict[str, Any]) -> dict[str, Any]:
    return {k: _in_order(v) if type(v) is dict else v for k, v in sorted(values.items())}


def rejoin(pieces: list[InferResponse]) -> InferResponse:
    """One response from those of a request's parts, given in row order."""
    joined = InferResponse({}, {}, {})
    parts = [piece.outputs or {} for piece in pieces]
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ServingError("the model returned different outputs for parts of one request")
    outputs = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
            raise bad_output(
                name,
                "its shape or datatype differs between the parts of a split request; "
                "send no more rows than the model's max_batch_size",
            )
        outputs[name] = np.concatenate(arrays)
    joined.outputs, joined.output_parameters = outputs, pieces[0].output_parameters
    for piece in pieces:
        joined.parameters |= piece.parameters
        joined.headers |= piece.headers
    return joined
