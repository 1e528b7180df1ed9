"""`decode_args`: a `predict` whose type hints choose the codecs."""

import functools
import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from kserve_v2_adapters.common.tensors import listed
from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    RequestCodec,
    find_input_codec,
    find_request_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import (
    CodecError,
    CodecNotFound,
    InputsNotFound,
    OutputNotFound,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import DefaultOutputPrefix
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    ResponseOutput,
)


def decode_args(predict: Callable[..., Any]) -> Callable[..., Any]:
    codec = SignatureCodec(predict)

    @functools.wraps(predict)
    async def decoded(self: Any, request: InferenceRequest) -> InferenceResponse:
        result = await predict(self, **codec.decode_request(request))
        return codec.encode_response(self.name, result, self.version)

    return decoded


class SignatureCodec:
    def __init__(self, predict: Callable[..., Any]) -> None:
        hints = {name: _required(hint) for name, hint in get_type_hints(predict).items()}
        returned = hints.pop("return", NoneType)
        if get_origin(returned) is tuple:
            self._output_hints = get_args(returned)
        else:
            self._output_hints = () if returned is NoneType else (returned,)
        self._outputs = [_codec_for(None, hint) for hint in self._output_hints]
        self._inputs = {name: _codec_for(name, hint) for name, hint in hints.items()}
        # The argument that takes all the inputs which no other one names.
        self._table = next((name for name in hints if _is_whole(self._inputs[name])), None)
        arguments = inspect.signature(predict).parameters
        self._needed = [
            name for name in hints if arguments[name].default is inspect.Parameter.empty
        ]

    def decode_request(self, request: InferenceRequest) -> dict[str, Any]:
        arguments, others = {}, []
        for tensor in request.inputs:
            codec = self._inputs.get(tensor.name)
            if codec is None or _is_whole(codec):
                others.append(tensor)
            else:
                arguments[tensor.name] = codec.decode_input(tensor)
        if others:
            if self._table is None:
                raise InputsNotFound(others, self._inputs)
            table = InferenceRequest(inputs=others)
            arguments[self._table] = self._inputs[self._table].decode_request(table)
        if missing := [name for name in self._needed if name not in arguments]:
            raise CodecError(f"the request lacks the input {listed(missing)}")
        return arguments

    def encode_response(
        self, model_name: str, payload: Any, model_version: str | None = None
    ) -> InferenceResponse:
        results = payload if isinstance(payload, tuple) else () if payload is None else (payload,)
        outputs: list[ResponseOutput] = []
        for index, result in enumerate(results):
            codec = self._outputs[index] if index < len(self._outputs) else None
            if codec is None or not codec.can_encode(result):
                raise OutputNotFound(index, type(result), self._output_hints)
            if _is_whole(codec):
                outputs += codec.encode_response(model_name, result).outputs
            else:
                outputs.append(codec.encode_output(f"{DefaultOutputPrefix}{index}", result))
        return InferenceResponse(
            model_name=model_name, model_version=model_version, outputs=outputs
        )


def _required(hint: Any) -> Any:
    """T, of Optional[T]."""
    choices = [choice for choice in get_args(hint) if choice is not NoneType]
    return choices[0] if get_origin(hint) in (Union, UnionType) and len(choices) == 1 else hint


def _codec_for(argument: str | None, hint: Any) -> Any:
    codec = find_input_codec(type_hint=hint) or find_request_codec(type_hint=hint)
    if codec is None:
        raise CodecNotFound(argument, str(hint), is_input=argument is not None)
    return codec


def _is_whole(codec: Any) -> bool:
    return issubclass(codec if isinstance(codec, type) else type(codec), RequestCodec)
