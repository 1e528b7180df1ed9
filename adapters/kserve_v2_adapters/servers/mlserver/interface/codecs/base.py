"""The two kinds of codec, and where they are registered."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar, get_args, get_origin

from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    RequestInput,
    ResponseOutput,
)


class _Codec:
    ContentType: ClassVar[str] = ""
    TypeHint: ClassVar[Any] = type(None)

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return False

    @classmethod
    def _lacks(cls, method: str) -> NotImplementedError:
        return NotImplementedError(f"the codec {cls.__name__} must define {method}")


class InputCodec(_Codec):
    """Converts one tensor."""

    @classmethod
    def encode_input(cls, name: str, payload: Any, **kwargs: Any) -> RequestInput:
        return as_input(cls.encode_output(name, payload, **kwargs))

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> Any:
        raise cls._lacks("decode_input")

    @classmethod
    def encode_output(cls, name: str, payload: Any, **kwargs: Any) -> ResponseOutput:
        raise cls._lacks("encode_output")

    @classmethod
    def decode_output(cls, response_output: ResponseOutput) -> Any:
        return cls.decode_input(as_input(response_output))

    # Older runtimes use these two names.
    @classmethod
    def encode(cls, name: str, payload: Any) -> ResponseOutput:
        return cls.encode_output(name, payload)

    @classmethod
    def decode(cls, request_input: RequestInput) -> Any:
        return cls.decode_input(request_input)


class RequestCodec(_Codec):
    """Converts all the tensors of a request or a response together."""

    @classmethod
    def encode_request(cls, payload: Any, **kwargs: Any) -> InferenceRequest:
        raise cls._lacks("encode_request")

    @classmethod
    def decode_request(cls, request: InferenceRequest) -> Any:
        raise cls._lacks("decode_request")

    @classmethod
    def encode_response(
        cls, model_name: str, payload: Any, model_version: str | None = None, **kwargs: Any
    ) -> InferenceResponse:
        raise cls._lacks("encode_response")

    @classmethod
    def decode_response(cls, response: InferenceResponse) -> Any:
        raise cls._lacks("decode_response")

    # Older runtimes use these two names.
    @classmethod
    def encode(
        cls, model_name: str, payload: Any, model_version: str | None = None
    ) -> InferenceResponse:
        return cls.encode_response(model_name, payload, model_version)

    @classmethod
    def decode(cls, request: InferenceRequest) -> Any:
        return cls.decode_request(request)


def as_input(output: ResponseOutput) -> RequestInput:
    return RequestInput(**dict(output))


InputCodecLike: TypeAlias = type[InputCodec] | InputCodec
RequestCodecLike: TypeAlias = type[RequestCodec] | RequestCodec
Kind = TypeVar("Kind", InputCodecLike, RequestCodecLike)
Registered = TypeVar("Registered")


class _Registry(Generic[Kind]):
    """Codecs by content type. Where several fit, the first one registered wins."""

    def __init__(self) -> None:
        self._codecs: dict[str, Kind] = {}

    def register(self, codec: Registered) -> Registered:
        entry: Any = codec
        self._codecs[entry.ContentType] = entry
        return codec

    def find(
        self, content_type: str | None = None, payload: Any = None, type_hint: Any = None
    ) -> Kind | None:
        if content_type:
            return self._codecs.get(content_type)
        if payload is not None:
            return self.by_payload(payload)
        return self.by_type_hint(type_hint) if type_hint else None

    def by_payload(self, payload: Any) -> Kind | None:
        return self._first(lambda codec: codec.can_encode(payload))

    def by_type_hint(self, type_hint: Any) -> Kind | None:
        return self._first(lambda codec: _parts(codec.TypeHint) == _parts(type_hint))

    def _first(self, fits: Callable[[Kind], bool]) -> Kind | None:
        return next(filter(fits, self._codecs.values()), None)


def _parts(hint: Any) -> tuple[Any, ...]:
    """`List[str]` and `list[str]` are one hint."""
    return get_origin(hint) or hint, *get_args(hint)


_input_codecs: _Registry[InputCodecLike] = _Registry()
_request_codecs: _Registry[RequestCodecLike] = _Registry()

register_input_codec = _input_codecs.register
find_input_codec = _input_codecs.find
find_input_codec_by_payload = _input_codecs.by_payload
find_input_codec_by_type_hint = _input_codecs.by_type_hint
register_request_codec = _request_codecs.register
find_request_codec = _request_codecs.find
find_request_codec_by_payload = _request_codecs.by_payload
find_request_codec_by_type_hint = _request_codecs.by_type_hint
