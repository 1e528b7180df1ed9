"""The content type `pd`: a tensor for each column."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    RequestCodec,
    as_input,
    register_request_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.datetime import DatetimeCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import text_column
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import CodecError
from kserve_v2_adapters.servers.mlserver.interface.codecs.json import (
    decode_json_input_or_output,
    encode_to_json,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import as_list
from kserve_v2_adapters.servers.mlserver.interface.codecs.numpy import (
    convert_nan,
    to_datatype,
    to_dtype,
    to_numbers,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import (
    InputOrOutput,
    get_decoded,
    has_decoded,
)
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    Parameters,
    ResponseOutput,
    TensorData,
)
from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import elements_of


class _DataFrameType:
    """pandas's class, without importing it: whoever has a DataFrame has done so."""

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(sys.modules.get("pandas"), "DataFrame", _DataFrameType)


@register_request_codec
class PandasCodec(RequestCodec):
    ContentType = "pd"
    JsonContentType = "pd_json"
    TypeHint = _DataFrameType()

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, cls.TypeHint)

    @classmethod
    def encode_outputs(cls, payload: Any, use_bytes: bool = True) -> list[ResponseOutput]:
        return [_to_response_output(column, use_bytes) for _, column in payload.items()]

    @classmethod
    def encode_request(
        cls, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> InferenceRequest:
        return InferenceRequest(
            parameters=Parameters(content_type=cls.ContentType),
            inputs=[as_input(output) for output in cls.encode_outputs(payload, use_bytes)],
        )

    @classmethod
    def encode_response(
        cls,
        model_name: str,
        payload: Any,
        model_version: str | None = None,
        use_bytes: bool = True,
        **kwargs: Any,
    ) -> InferenceResponse:
        return InferenceResponse(
            model_name=model_name,
            model_version=model_version,
            parameters=Parameters(content_type=cls.ContentType),
            outputs=cls.encode_outputs(payload, use_bytes),
        )

    @classmethod
    def decode_request(cls, request: InferenceRequest) -> Any:
        return _to_frame(request.inputs)

    @classmethod
    def decode_response(cls, response: InferenceResponse) -> Any:
        return _to_frame(response.outputs)


def _to_frame(tensors: Sequence[InputOrOutput]) -> Any:
    try:
        import pandas as pd
    except ModuleNotFoundError as error:
        raise ImportError('the content type "pd" needs pandas: pip install pandas') from error

    columns = {tensor.name: _to_column(tensor) for tensor in tensors}
    even = len({len(column) for column in columns.values()}) == 1
    # Series are slower, but pad short columns and keep nested cells whole.
    return pd.DataFrame(
        {
            name: column if even and isinstance(column, np.ndarray) else pd.Series(column)
            for name, column in columns.items()
        }
    )


def _to_column(tensor: InputOrOutput) -> Any:
    if tensor.parameters and tensor.parameters.content_type == PandasCodec.JsonContentType:
        return decode_json_input_or_output(tensor)
    is_text = tensor.datatype == "BYTES"
    if not has_decoded(tensor):
        return list(as_list(elements_of(tensor.data))) if is_text else to_numbers(tensor)
    values = get_decoded(tensor)
    if not isinstance(values, np.ndarray):
        return values
    if values.ndim and values.size != len(values):
        raise CodecError(
            f"tensor {quoted(tensor.name)}: a column has shape [N] or [N, 1], not {tensor.shape}"
        )
    return values.ravel().tolist() if is_text else values.ravel().astype(to_dtype(tensor))


def _to_response_output(series: Any, use_bytes: bool = True) -> ResponseOutput:
    name = str(series.name)
    if series.dtype.kind == "M":
        return DatetimeCodec.encode_output(name, series.tolist(), use_bytes)
    if series.dtype.kind != "O" and (values := series.to_numpy(copy=True)).dtype.kind != "O":
        return ResponseOutput(
            name=name,
            shape=[len(values), 1],
            datatype=to_datatype(values.dtype),
            data=TensorData.of(values),
        )
    missing = sys.modules["pandas"].NA
    cells = [None if cell is missing else convert_nan(cell) for cell in series.tolist()]
    if all(isinstance(cell, str | bytes | None) for cell in cells):
        return text_column(name, cells, "str", use_bytes)
    documents = [encode_to_json(cell, False) for cell in cells]
    return text_column(name, documents, PandasCodec.JsonContentType, use_bytes)
