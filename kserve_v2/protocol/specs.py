"""What a model says about its tensors."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kserve_v2.protocol.datatypes import BY_NAME, Datatype
from kserve_v2.protocol.errors import quoted, suggestion
from kserve_v2.protocol.parameters import Declared

AS_JSON = "as_json"  # the output of a function that holds its whole result, as JSON text


@dataclass(frozen=True, init=False)
class TensorSpec:
    """A tensor's name, datatype and whole shape, in which -1 is any size.

    `optional` lets an input be absent. `text` hands a BYTES input to the model as `str`.
    An output with `default=False` is sent only to callers who name it. Requests may share a
    call of `execute` whatever the shapes of their `ragged` inputs. In plain JSON bodies, a `json`
    input takes any value as its JSON text, and an `untyped` one its values' datatype and shape.
    `columns` names the places of an output's last dimension, such as a classifier's classes.
    `schema` is a JSON Schema of the tensor's plain value. It describes, and checks nothing.
    """

    name: str
    datatype: Datatype
    shape: tuple[int, ...]
    optional: bool
    text: bool
    default: bool
    ragged: bool
    json: bool
    untyped: bool
    columns: tuple[str, ...]
    schema: Mapping[str, Any] = field(hash=False)

    def __init__(
        self,
        name: str,
        datatype: str,
        shape: Sequence[int],
        *,
        optional: bool = False,
        text: bool = False,
        default: bool = True,
        ragged: bool = False,
        json: bool = False,
        untyped: bool = False,
        columns: Iterable[object] = (),
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a tensor's name must be a non-empty string, got {name!r}")
        where = f"tensor {quoted(name)}"
        if datatype not in BY_NAME:
            hint = suggestion(str(datatype).upper(), BY_NAME)
            raise ValueError(f"{where}: unknown datatype {quoted(datatype)}; {hint}")
        if (text or json) and datatype != Datatype.BYTES:
            raise ValueError(f"{where}: {'text' if text else 'json'}=True needs the datatype BYTES")
        if not all(hasattr(size, "__index__") and size >= -1 for size in shape):
            raise ValueError(f"{where}: shape {shape!r} must hold sizes, or -1 for any size")
        names = tuple(map(str, columns))
        if names and (not len(shape) or shape[-1] not in (-1, len(names))):
            raise ValueError(f"{where}: {len(names)} columns do not fit the shape {list(shape)}")
        vars(self).update(
            name=str(name),
            datatype=BY_NAME[datatype],
            shape=tuple(map(operator.index, shape)),
            optional=bool(optional),
            text=bool(text),
            default=bool(default),
            ragged=bool(ragged),
            json=bool(json),
            untyped=bool(untyped),
            columns=names,
            schema=dict(schema or {}),
        )

    def fits(self, shape: tuple[int, ...]) -> bool:
        if len(shape) != len(self.shape):
            return False
        for wanted, size in zip(self.shape, shape):  # noqa: B905, SIM110 - on every request
            if wanted != size and wanted != -1:
                return False
        return True


@dataclass(frozen=True)
class Signature:
    """All that the server knows of a loaded model's interface. No specs means anything goes."""

    platform: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    check_inputs: bool = True
    streaming: bool = False
    check_outputs: bool = True
    takes_table: bool = False
    mix_parameters: bool = False
    streams_on_request: bool = False
    parameters: Declared = field(default_factory=dict, hash=False)
    is_function: bool = False

    def columns_of(self, output: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """The names for the last dimension of an output that has this shape, if they fit it."""
        spec = self.outputs_by_name.get(output)
        return spec.columns if spec and shape[-1:] == (len(spec.columns),) else ()

    @cached_property
    def inputs_by_name(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in self.inputs}

    @cached_property
    def outputs_by_name(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in self.outputs}

    @cached_property
    def default_outputs(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.outputs if spec.default)

    @cached_property
    def only_describes(self) -> bool:
        return not self.check_inputs and not self.check_outputs
