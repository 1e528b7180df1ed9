"""Failures to convert."""

from collections.abc import Mapping, Sequence
from typing import Any

from kserve_v2_adapters.common.tensors import listed, quoted
from kserve_v2_adapters.servers.mlserver.interface.errors import MLServerError
from kserve_v2_adapters.servers.mlserver.interface.types import RequestInput


class CodecError(MLServerError):
    def __init__(self, msg: str) -> None:
        super().__init__(msg)


class CodecNotFound(MLServerError):
    def __init__(
        self,
        name: str | None = None,
        payload_type: str | None = None,
        is_input: bool = False,
        is_request: bool = False,
    ) -> None:
        sides = ("the response", "the request") if is_request else ("output", "input")
        words = [sides[is_input], name and quoted(name), payload_type and f"of type {payload_type}"]
        super().__init__(f"no codec fits {' '.join(word for word in words if word)}")


class InputsNotFound(MLServerError):
    def __init__(self, inputs: Sequence[RequestInput], input_hints: Mapping[str, Any]) -> None:
        unknown = listed(each.name for each in inputs)
        super().__init__(f"the model has no input {unknown}; it takes {listed(input_hints)}")


class OutputNotFound(MLServerError):
    def __init__(self, output_idx: int, output_type: type, output_hints: Sequence[Any]) -> None:
        super().__init__(
            f"result {output_idx} of predict is of type {output_type.__name__}, "
            f"which does not fit its return hints {list(output_hints)}"
        )
