"""The content type `np`."""

import math
from typing import Any

import numpy as np

import kserve_v2
from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    InputCodec,
    register_input_codec,
    register_request_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import CodecError
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import as_list, is_list_of
from kserve_v2_adapters.servers.mlserver.interface.codecs.string import encode_str
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import (
    InputOrOutput,
    SingleInputRequestCodec,
    inject_batch_dimension,
)
from kserve_v2_adapters.servers.mlserver.interface.types import (
    Datatype,
    Parameters,
    RequestInput,
    ResponseOutput,
    TensorData,
)
from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import Array, elements_of


def to_datatype(dtype: Any) -> Datatype:
    return Datatype.BYTES if dtype.kind == "O" else Datatype(kserve_v2.Datatype.of(dtype))


def to_dtype(input_or_output: InputOrOutput) -> np.dtype[Any]:
    if input_or_output.datatype != "BYTES":
        return kserve_v2.Datatype[input_or_output.datatype].dtype
    return np.dtype(str if is_list_of(elements_of(input_or_output.data), str) else bytes)


def convert_nan(val: Any) -> Any:
    return None if isinstance(val, float | np.floating) and math.isnan(val) else val


def to_numbers(tensor: InputOrOutput) -> Array:
    """A flat copy, so that decoding twice gives the same values whatever the runtime does."""
    return np.array(tensor.data, to_dtype(tensor)).reshape(-1)


def _to_text(tensor: InputOrOutput) -> Array:
    elements = list(as_list(elements_of(tensor.data)))
    if not elements or not is_list_of(elements, bytes):
        return np.array(elements, str)
    count = math.prod(tensor.shape)
    if len(elements) == 1 < count and (width := len(elements[0]) // count):
        return np.frombuffer(elements[0], f"S{width}").copy()  # packed by encode_output
    # Fixed-width bytes would lose their trailing NULs.
    return np.array(elements, object if any(each.endswith(b"\0") for each in elements) else bytes)


def _to_data(array: Array) -> Any:
    if array.dtype.kind == "S":
        return [array.tobytes()]
    if array.dtype.kind in "UT":
        return [encode_str(text) for text in array.ravel().tolist()]
    if array.dtype.kind == "O":
        return array.ravel().tolist()
    return TensorData.of(np.asarray(array).flatten())  # a copy: the runtime may reuse its array


@register_input_codec
class NumpyCodec(InputCodec):
    ContentType = "np"
    TypeHint = np.ndarray

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, np.ndarray)

    @classmethod
    def encode_output(cls, name: str, payload: Any, **kwargs: Any) -> ResponseOutput:
        return ResponseOutput(
            name=name,
            shape=inject_batch_dimension(list(payload.shape)),
            datatype=to_datatype(payload.dtype),
            parameters=Parameters(content_type=cls.ContentType),
            data=_to_data(payload),
        )

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> Array:
        is_text = request_input.datatype == "BYTES"
        flat = _to_text(request_input) if is_text else to_numbers(request_input)
        try:
            return flat.reshape(request_input.shape)
        except ValueError:
            raise CodecError(
                f"tensor {quoted(request_input.name)}: "
                f"{flat.size} values do not fill shape {request_input.shape}"
            ) from None


@register_request_codec
class NumpyRequestCodec(SingleInputRequestCodec):
    InputCodec = NumpyCodec
    ContentType = NumpyCodec.ContentType
