"""One API's interface: its tensors, and the way between them and its Python values."""

import inspect
from typing import Any

from pydantic import ValidationError

from kserve_v2 import InvalidRequest, LoadError, ServingError, TensorSpec
from kserve_v2_adapters.common.hints.arguments import TempDir, faults, read_values
from kserve_v2_adapters.common.hints.fields import properties, whole
from kserve_v2_adapters.common.hints.results import OUTPUT, Results, to_tensor
from kserve_v2_adapters.common.tensors import Tensors, quoted

_UNHINTED = whole(OUTPUT, {})


class Api:
    def __init__(self, name: str, method: Any) -> None:
        self.name, self.method = name, method
        takes, gives = method.input_spec, method.output_spec
        if _is_root(takes):
            parameter = list(inspect.signature(method.func).parameters)[1]
            optional = not takes.model_fields["root"].is_required()
            self.parameters = [whole(parameter, takes.model_json_schema(), optional)]
        else:
            self.parameters = properties(takes.model_json_schema())
        self.results = Results(gives.model_json_schema(by_alias=False))
        if method.batchable and (len(self.parameters) != 1 or method.is_stream):
            raise LoadError(
                f"the batchable API {quoted(name)} must take one parameter, and cannot stream"
            )

    @property
    def inputs(self) -> list[TensorSpec]:
        return [field.spec for field in self.parameters]

    def arguments(self, inputs: Tensors, temp_dir: TempDir) -> tuple[list[Any], dict[str, Any]]:
        """Validated by BentoML's own model of the parameters."""
        takes, values = self.method.input_spec, read_values(self.parameters, inputs, temp_dir)
        try:
            if _is_root(takes):
                default = takes.model_fields["root"].get_default(call_default_factory=True)
                return [takes(*values.values()).root if values else default], {}
            checked = takes.model_validate(values)
        except ValidationError as error:
            raise InvalidRequest(f"input {faults(error, self.parameters[0].name)}") from None
        return self.bound(checked)

    def bound(self, checked: Any) -> tuple[list[Any], dict[str, Any]]:
        """An instance of BentoML's model of the parameters, as the arguments of a call."""
        takes = self.method.input_spec
        if getattr(takes, "__root_input__", False):
            return [checked.root if _is_root(takes) else checked], {}
        named = {name: getattr(checked, name) for name in takes.model_fields}
        positional = [named.pop("args")] if "args" in named else []
        extra = named.pop("kwargs", {})
        return positional, named | extra

    def as_model(self, result: Any) -> Any:
        """One result of a stream, as what BentoML serializes."""
        gives = self.method.output_spec
        return gives(result) if _is_root(gives) else result

    def tensors(self, result: Any) -> Tensors:
        gives = self.method.output_spec
        if isinstance(result, bytes) or (self.method.is_stream and isinstance(result, str)):
            return {OUTPUT: to_tensor(_UNHINTED, result)}  # BentoML checks neither.
        try:
            if _is_root(gives):
                result = gives(result).root
            elif isinstance(result, dict):
                result = gives.model_validate(result)
        except ValidationError as error:
            raise ServingError(f"output {faults(error, OUTPUT)}") from None
        return self.results.tensors(result)


def _is_root(model: Any) -> bool:
    """Whether BentoML made this model to wrap one bare value."""
    return any(base.__name__ == "IORootModel" for base in model.__mro__)
