"""What a codec knows of the model that a request is for, and the forms that it has seen."""

import marshal
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.messages import Form, InferRequest, Listener, Parameters, Tensors, types_of
from kserve_v2.protocol.specs import Signature

_MOST_FORMS, _MOST_FORM_BYTES = 256, 8192


class FormTable(dict[Hashable, Any]):
    """Callers choose the forms, so only so many, and so large, are kept."""

    def remember(self, key: Hashable, value: Any, size: int) -> None:
        if size <= _MOST_FORM_BYTES:
            if len(self) >= _MOST_FORMS:
                self.clear()
            self[key] = value


@dataclass(eq=False)
class Target:
    """There is one for each loaded copy of a model, so a reload forgets every form."""

    signature: Signature
    dialect: Dialect = field(default_factory=Dialect)
    batched: bool = False
    # By how each v2 codec's requests spell them, so that a known form is not parsed again.
    json_forms: FormTable = field(default_factory=FormTable)
    grpc_forms: FormTable = field(default_factory=FormTable)
    _forms: FormTable = field(default_factory=FormTable)

    @property
    def takes_nulls(self) -> bool:
        """Whether a BYTES input may have missing values."""
        return self.signature.takes_table or bool(self.dialect.columns_content_type)

    def request(
        self, inputs: Tensors, parameters: Parameters | None = None, outputs: tuple[str, ...] = ()
    ) -> InferRequest:
        """For callers whose form is known only once their tensors are."""
        if parameters or outputs or (form := self._forms.get(types_of(inputs))) is None:
            form = self.shared(Form(types_of(inputs), parameters or {}, outputs))
        return InferRequest(form, inputs)

    def shared(self, form: Form) -> Form:
        """An equal form that has been seen before, or else this one."""
        rest = form.parameters, form.outputs, form.input_parameters, form.output_parameters
        # As bytes, because 1, 1.0 and True are equal as values.
        spelled = marshal.dumps(rest, 2) if any(rest) else b""
        key = (form.inputs, spelled) if spelled else form.inputs
        known: Form | None = self._forms.get(key)
        if known is None:
            size = len(spelled) + sum(len(name) + 64 for name, _, _ in form.inputs)
            self._forms.remember(key, form, size)
        return known or form


class Caller(Listener, Protocol):
    """The caller's side of one inference: a connection's, an ensemble's or another model's."""

    can_stream: bool
    transport: Literal["http", "grpc", "model"]

    def decode(self, target: Target) -> InferRequest: ...

    def peek(self) -> tuple[int, object]:
        """Its size and its parameter `timeout`, if it must wait for a load to be decoded."""
