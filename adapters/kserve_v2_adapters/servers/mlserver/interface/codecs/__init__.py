"""Content types: conversions between tensors and Python values."""

from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    InputCodec,
    InputCodecLike,
    RequestCodec,
    RequestCodecLike,
    register_input_codec,
    register_request_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.base64 import Base64Codec
from kserve_v2_adapters.servers.mlserver.interface.codecs.datetime import DatetimeCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.decorator import decode_args
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import CodecError
from kserve_v2_adapters.servers.mlserver.interface.codecs.numpy import NumpyCodec, NumpyRequestCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.pandas import PandasCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.string import (
    StringCodec,
    StringRequestCodec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import (
    DecodedParameterName,
    decode_inference_request,
    decode_request_input,
    encode_inference_response,
    encode_response_output,
    get_decoded,
    get_decoded_or_raw,
    has_decoded,
)

__all__ = [
    "Base64Codec",
    "CodecError",
    "DatetimeCodec",
    "DecodedParameterName",
    "InputCodec",
    "InputCodecLike",
    "NumpyCodec",
    "NumpyRequestCodec",
    "PandasCodec",
    "RequestCodec",
    "RequestCodecLike",
    "StringCodec",
    "StringRequestCodec",
    "decode_args",
    "decode_inference_request",
    "decode_request_input",
    "encode_inference_response",
    "encode_response_output",
    "get_decoded",
    "get_decoded_or_raw",
    "has_decoded",
    "register_input_codec",
    "register_request_codec",
]
