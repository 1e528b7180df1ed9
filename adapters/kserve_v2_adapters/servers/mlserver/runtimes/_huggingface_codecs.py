"""The Hugging Face runtime's content types."""

import io
import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.mlserver.interface import codecs
from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    find_input_codec,
    find_input_codec_by_payload,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import (
    TextCodec,
    decode_each,
    text_column,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import is_list_of
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    Parameters,
    RequestInput,
    ResponseOutput,
)

_IMAGE_URI = "data:image/"


def _is_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _read_image(text: str | bytes) -> Any:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(b64decode(text)))
        image.load()
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(error) from None
    return image


def _write_image(image: Any) -> str:
    image.save(file := io.BytesIO(), image.format or "PNG")
    return b64encode(file.getvalue()).decode()


def _read_json(text: str | bytes) -> Any:
    def with_images(fields: dict[str, Any]) -> dict[str, Any]:
        for key, value in fields.items():
            if isinstance(value, str) and value.startswith(_IMAGE_URI):
                fields[key] = _read_image(value.partition(",")[2])
        return fields

    return json.loads(text, object_hook=with_images)


def _write_json(document: Any) -> str:
    def plain(value: Any) -> Any:
        if _is_image(value):
            return f"{_IMAGE_URI}{(value.format or 'PNG').lower()};base64,{_write_image(value)}"
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")

    return json.dumps(document, default=plain)


def _only(tensor: RequestInput, values: list[Any]) -> Any:
    if len(values) != 1:
        raise codecs.CodecError(
            f"input {quoted(tensor.name)}: its content type takes one element, got {len(values)}"
        )
    return values[0]


@codecs.register_input_codec
class PILImageCodec(TextCodec):
    ContentType = "pillow_image"
    _encode_element = staticmethod(_write_image)
    _decode_element = staticmethod(_read_image)
    _expected = "an image file as base64"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, list) and all(map(_is_image, payload))


@codecs.register_input_codec
class HuggingfaceListJSONCodec(TextCodec):
    ContentType = "hg_jsonlist"
    _encode_element = staticmethod(_write_json)
    _decode_element = staticmethod(_read_json)
    _expected = "a JSON document"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, dict)


@codecs.register_input_codec
class HuggingfaceSingleJSONCodec(TextCodec):
    ContentType = "hg_json"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, dict)

    @classmethod
    def encode_output(
        cls, name: str, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> ResponseOutput:
        output = text_column(name, [_write_json(payload)], cls.ContentType, use_bytes)
        output.shape = [1]
        return output

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> Any:
        return _only(request_input, HuggingfaceListJSONCodec.decode_input(request_input))


@codecs.register_input_codec
class NumpyListCodec(codecs.InputCodec):
    ContentType = "nplist"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, np.ndarray) and len({each.shape for each in payload}) == 1

    @classmethod
    def encode_output(cls, name: str, payload: Any, **kwargs: Any) -> ResponseOutput:
        output = codecs.NumpyCodec.encode_output(name, np.stack(payload))
        output.parameters = Parameters(content_type=cls.ContentType)
        return output

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> list[Any]:
        return list(np.atleast_1d(codecs.NumpyCodec.decode_input(request_input)))


@codecs.register_input_codec
class RawCodec(codecs.InputCodec):
    """One number, flag or text, for a pipeline's keyword arguments."""

    ContentType = "raw"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, int | float | str)

    @classmethod
    def encode_output(cls, name: str, payload: Any, **kwargs: Any) -> ResponseOutput:
        output = codecs.NumpyCodec.encode_output(name, np.array([payload]))
        output.shape, output.parameters = [1], Parameters(content_type=cls.ContentType)
        return output

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> Any:
        def read(value: Any) -> Any:
            return value.decode() if isinstance(value, bytes) else value

        return _only(request_input, decode_each(request_input, read, "a number or UTF-8 text"))


@codecs.register_input_codec
class _ConversationCodec(codecs.InputCodec):
    ContentType = "hg_conversation"

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> Any:
        raise codecs.CodecError(
            f"input {quoted(request_input.name)}: transformers no longer has conversations; "
            'send {"role", "content"} messages as hg_jsonlist to a text-generation model'
        )


@codecs.register_request_codec
class HuggingfaceRequestCodec(codecs.RequestCodec):
    """A request is keyword arguments, and a response a list of JSON documents."""

    ContentType = "hf"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, list)

    @classmethod
    def encode_request(cls, payload: Any, **kwargs: Any) -> InferenceRequest:
        inputs = []
        for name, value in payload.items():
            if not (codec := find_input_codec_by_payload(value)):
                raise codecs.CodecError(f"input {quoted(name)}: no content type fits its value")
            inputs.append(codec.encode_input(name, value, **kwargs))
        return InferenceRequest(inputs=inputs, parameters=Parameters(content_type=cls.ContentType))

    @classmethod
    def decode_request(cls, request: InferenceRequest) -> dict[str, Any]:
        return {each.name: _codec_of(each, request).decode_input(each) for each in request.inputs}

    @classmethod
    def encode_response(
        cls, model_name: str, payload: Any, model_version: str | None = None, **kwargs: Any
    ) -> InferenceResponse:
        documents = payload if isinstance(payload, list) else [payload]
        outputs = [HuggingfaceListJSONCodec.encode_output("output", documents)]
        return InferenceResponse(
            model_name=model_name, model_version=model_version, outputs=outputs
        )

    @classmethod
    def decode_response(cls, response: InferenceResponse) -> dict[str, Any]:
        return {
            each.name: _codec_of(each, response).decode_output(each) for each in response.outputs
        }


def _codec_of(*tensor_then_message: Any) -> codecs.InputCodecLike:
    for each in tensor_then_message:
        if each.parameters and (codec := find_input_codec(each.parameters.content_type)):
            return codec
    return codecs.StringCodec
