"""Pads a request to the next length that others may share, and trims its answer again."""

from dataclasses import replace

import numpy as np

from kserve_v2.api.settings import Settings
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest, InferResponse, Listener, types_of
from kserve_v2.protocol.outputs import bad_output


def pad(request: InferRequest, listener: Listener, settings: Settings) -> Listener:
    """Also a request that runs alone, so that its answer does not depend on its company."""
    given = {name: request.inputs[name] for name in settings.pad_inputs if name in request.inputs}
    lengths = {array.shape[1:2] for array in given.values()}
    if len(lengths) != 1 or lengths == {()}:
        return listener  # Padding would hide a mismatch that the model should see.
    ((length,),) = lengths
    extra = -length % settings.pad_to_multiple
    if not extra:
        return listener
    for name, array in given.items():
        shape = (len(array), extra, *array.shape[2:])
        filler = np.full(shape, settings.pad_inputs[name], array.dtype)
        request.inputs[name] = np.concatenate([array, filler], axis=1)
    request.form = replace(request.form, inputs=types_of(request.inputs))
    return _Trimmer(listener, settings.trim_outputs, length, length + extra)


class _Trimmer:
    def __init__(
        self, listener: Listener, names: tuple[str, ...], length: int, padded: int
    ) -> None:
        self._listener = listener
        self._names = names
        self._length, self._padded = length, padded

    def on_response(self, response: InferResponse) -> None:
        outputs = response.outputs or {}
        for name in outputs.keys() & self._names:
            if outputs[name].shape[1:2] != (self._padded,):
                raise bad_output(name, "it is in trim_outputs, but is not as long as the inputs")
            outputs[name] = outputs[name][:, : self._length]
        self._listener.on_response(response)

    def on_error(self, error: ServingError) -> None:
        self._listener.on_error(error)
