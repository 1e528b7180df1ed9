"""What the codecs of BYTES tensors share: a conversion for each element."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.mlserver.interface.codecs.base import InputCodec, as_input
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import CodecError
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import as_list
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import InputOrOutput
from kserve_v2_adapters.servers.mlserver.interface.types import (
    Parameters,
    RequestInput,
    ResponseOutput,
)
from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import elements_of


def decode_each(tensor: InputOrOutput, decode: Callable[[Any], Any], expected: str) -> list[Any]:
    values: list[Any] = []
    try:
        for element in as_list(elements_of(tensor.data)):
            values.append(decode(element))
    except (ValueError, TypeError):
        raise CodecError(
            f"tensor {quoted(tensor.name)}: element {len(values)} must be {expected}"
        ) from None
    return values


def text_column(
    name: str, texts: Iterable[Any], content_type: str, use_bytes: bool
) -> ResponseOutput:
    data = [each.encode() if use_bytes and isinstance(each, str) else each for each in texts]
    return ResponseOutput(
        name=name,
        shape=[len(data), 1],
        datatype="BYTES",
        parameters=Parameters(content_type=content_type),
        data=data,
    )


class TextCodec(InputCodec):
    """A codec whose elements are `bytes`, or `str` for a message that is sent as JSON."""

    _encode_element: ClassVar[Callable[..., Any]]
    _decode_element: ClassVar[Callable[..., Any]]
    _expected: ClassVar[str]  # what an element must be, for an error's message

    @classmethod
    def encode_input(
        cls, name: str, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> RequestInput:
        return as_input(cls.encode_output(name, payload, use_bytes=use_bytes))

    @classmethod
    def encode_output(
        cls, name: str, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> ResponseOutput:
        return text_column(name, map(cls._encode_element, payload), cls.ContentType, use_bytes)

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> Any:
        return decode_each(request_input, cls._decode_element, cls._expected)
