"""Chooses codecs by content type, and remembers what they decoded."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from kserve_v2_adapters.servers.mlserver.interface.codecs import base
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import CodecError
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataTensor,
    Parameters,
    RequestInput,
    RequestOutput,
    ResponseOutput,
)

InputOrOutput: TypeAlias = RequestInput | ResponseOutput
Parametrised: TypeAlias = InputOrOutput | RequestOutput | InferenceRequest | InferenceResponse
TensorsByName: TypeAlias = Mapping[str, MetadataTensor] | None

DefaultInputPrefix = "input-"
DefaultOutputPrefix = "output-"
DecodedParameterName = "_decoded_payload"


def inject_batch_dimension(shape: list[int]) -> list[int]:
    """N values are a column of N rows."""
    return shape if len(shape) > 1 else [*shape, 1]


def has_decoded(parametrised_obj: Parametrised) -> bool:
    parameters = parametrised_obj.parameters
    return parameters is not None and DecodedParameterName in vars(parameters)


def get_decoded(parametrised_obj: Parametrised) -> Any:
    parameters = parametrised_obj.parameters
    return None if parameters is None else vars(parameters).get(DecodedParameterName)


def get_decoded_or_raw(parametrised_obj: Parametrised) -> Any:
    if has_decoded(parametrised_obj):
        return get_decoded(parametrised_obj)
    is_tensor = isinstance(parametrised_obj, RequestInput | ResponseOutput)
    return vars(parametrised_obj)["data"] if is_tensor else parametrised_obj


def _save_decoded(parametrised_obj: Parametrised, decoded_payload: Any) -> Any:
    if parametrised_obj.parameters is None:
        parametrised_obj.parameters = Parameters()
    # Not an extra field, so it is never dumped, and no caller can send it.
    vars(parametrised_obj.parameters)[DecodedParameterName] = decoded_payload
    return decoded_payload


def _get_content_type(*sources: Parametrised | MetadataTensor | ModelSettings | None) -> str | None:
    for source in sources:
        if source and source.parameters and source.parameters.content_type:
            return source.parameters.content_type
    return None


def decode_request_input(request_input: RequestInput, metadata_inputs: TensorsByName = None) -> Any:
    declared = (metadata_inputs or {}).get(request_input.name)
    codec = base.find_input_codec(_get_content_type(request_input, declared))
    return _save_decoded(request_input, codec.decode_input(request_input)) if codec else None


def decode_inference_request(
    inference_request: InferenceRequest,
    model_settings: ModelSettings | None = None,
    metadata_inputs: TensorsByName = None,
) -> Any:
    for request_input in inference_request.inputs:
        decode_request_input(request_input, metadata_inputs)
    codec = base.find_request_codec(_get_content_type(inference_request, model_settings))
    if codec is None:
        return inference_request
    return _save_decoded(inference_request, codec.decode_request(inference_request))


def encode_response_output(
    payload: Any, request_output: RequestOutput, metadata_outputs: TensorsByName = None
) -> ResponseOutput | None:
    declared = (metadata_outputs or {}).get(request_output.name)
    codec = base.find_input_codec(_get_content_type(request_output, declared), payload)
    return codec.encode_output(name=request_output.name, payload=payload) if codec else None


def encode_inference_response(
    payload: Any, model_settings: ModelSettings
) -> InferenceResponse | None:
    codec = base.find_request_codec_by_payload(payload)
    if codec is None:
        return None
    return codec.encode_response(model_settings.name, payload, model_settings.version)


class SingleInputRequestCodec(base.RequestCodec):
    """Makes a codec of one tensor serve requests that hold only that tensor."""

    InputCodec: ClassVar[base.InputCodecLike] = base.InputCodec

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return cls.InputCodec.can_encode(payload)

    @classmethod
    def encode_request(cls, payload: Any, **kwargs: Any) -> InferenceRequest:
        return InferenceRequest(
            parameters=Parameters(content_type=cls.ContentType),
            inputs=[cls.InputCodec.encode_input(f"{DefaultInputPrefix}1", payload, **kwargs)],
        )

    @classmethod
    def encode_response(
        cls, model_name: str, payload: Any, model_version: str | None = None, **kwargs: Any
    ) -> InferenceResponse:
        return InferenceResponse(
            model_name=model_name,
            model_version=model_version,
            parameters=Parameters(content_type=cls.ContentType),
            outputs=[cls.InputCodec.encode_output(f"{DefaultOutputPrefix}1", payload, **kwargs)],
        )

    @classmethod
    def decode_request(cls, request: InferenceRequest) -> Any:
        return cls._decode_only(request.inputs, "input", cls.InputCodec.decode_input)

    @classmethod
    def decode_response(cls, response: InferenceResponse) -> Any:
        return cls._decode_only(response.outputs, "output", cls.InputCodec.decode_output)

    @classmethod
    def _decode_only(cls, tensors: Sequence[InputOrOutput], side: str, decode: Any) -> Any:
        if len(tensors) != 1:
            raise CodecError(
                f'the content type "{cls.ContentType}" needs exactly one {side}, got '
                f'{len(tensors)}; for the columns of a table, use "pd"'
            )
        (tensor,) = tensors
        return get_decoded(tensor) if has_decoded(tensor) else _save_decoded(tensor, decode(tensor))
