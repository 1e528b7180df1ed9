"""Errors, as a model raises and returns them."""

from collections.abc import Iterator
from contextlib import contextmanager

from kserve_v2 import ServingError
from kserve_v2_adapters.servers.triton.pb_utils.arguments import (
    text,
)

# By code: the HTTP status, and gRPC's code.
_MEANINGS = (
    (400, "UNKNOWN"),
    (500, "INTERNAL"),
    (404, "NOT_FOUND"),
    (400, "INVALID_ARGUMENT"),
    (503, "UNAVAILABLE"),
    (501, "UNIMPLEMENTED"),
    (400, "ALREADY_EXISTS"),
    (400, "CANCELLED"),
)


class TritonModelException(Exception):
    def message(self) -> str:
        return str(self)


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE = range(5)
    UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(5, 8)

    def __init__(self, message: str | bytes, code: int = INTERNAL) -> None:
        if code not in range(len(_MEANINGS)):
            raise TypeError(f"code must be one of TritonError's, like INVALID_ARG; got {code!r}")
        self._message = text("message", message)
        self._code = code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, {self._code})"


def to_serving_error(error: TritonError) -> ServingError:
    return ServingError(error.message(), *_MEANINGS[error.code()])


def from_serving_error(error: ServingError) -> TritonError:
    codes = {grpc_code: code for code, (_, grpc_code) in enumerate(_MEANINGS)}
    return TritonError(str(error), codes.get(error.grpc_code, TritonError.INTERNAL))


@contextmanager
def as_model_exceptions() -> Iterator[None]:
    try:
        yield
    except (ServingError, ValueError) as error:
        raise TritonModelException(str(error)) from None
