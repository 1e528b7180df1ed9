"""A TorchScript module, scripted or traced."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kserve_v2 import Datatype, LoadError, TensorSpec
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Tensors,
    as_text,
    bad_input,
    listed,
    quoted,
    to_torch,
)
from kserve_v2_adapters.frameworks.torch.program import Program, RankSpec, trains
from kserve_v2_adapters.frameworks.torch.values import NUMBERS, datatype_of, to_number

_DYNAMIC_QUANTISATION = re.compile(r"quantized::\w+_dynamic\(|aten::quantized_(lstm|gru)\(")
_TENSOR, _TEXT, _TEXTS, _DICT = "Tensor", "str", "List[str]", "Dict[str, Tensor]"


class ScriptProgram(Program):
    def __init__(self, file: Path, is_traced: bool) -> None:
        self.module = _load(file, is_traced)
        if not hasattr(self.module, "forward"):
            raise LoadError(f"{file.name} has no forward method; add one, and save it again")
        self.module.eval()
        self.is_training = is_traced and _traced_in_training(self.module)
        operators = str(self.module.inlined_graph)
        self.quantises_dynamically = bool(_DYNAMIC_QUANTISATION.search(operators))
        self._types: dict[str, str] = {}
        self._tuples: dict[str, tuple[Any, list[str]]] = {}  # the type, and the inputs that fill it
        self._nullable: set[str] = set()  # may be None, but have no default
        self.arguments: list[TensorSpec] = []
        parameters = self.module.forward.schema.arguments[1:]
        for parameter, value in zip(parameters, list(self.module.graph.inputs())[1:], strict=True):
            self._add(parameter, value.type())
        names = [spec.name for spec in self.arguments]
        for name in (name for name in names if names.count(name) > 1):
            raise LoadError(
                f"an argument of forward and a part of a tuple are both {quoted(name)}; rename one"
            )
        returned = self.module.forward.schema.returns[0].type
        parts = returned.elements() if returned.kind() == "TupleType" else [returned]
        if all(part.annotation_str in (_TENSOR, _TEXTS) for part in parts):
            self.result_names = [f"output_{index}" for index in range(len(parts))]

    def _add(self, parameter: Any, recorded: Any) -> None:
        name, kind, optional = parameter.name, parameter.type, parameter.has_default_value()
        if kind.kind() == "OptionalType":
            kind, optional = kind.getElementType(), True
            if not parameter.has_default_value():
                self._nullable.add(name)
        written = kind.annotation_str
        if written == _DICT and not self.takes_dict:
            self.takes_dict = True
        elif written == _TENSOR:
            self.arguments.append(self._tensor_spec(name, recorded, optional))
        elif _is_tuple(kind):
            parts = list(_tensors_in(name, kind, recorded))
            self._tuples[name] = kind, [part for part, _ in parts]
            self.arguments += [self._tensor_spec(*part, optional) for part in parts]
        elif written in (_TEXT, _TEXTS):
            shape = [1 if written == _TEXT else -1]
            self.arguments.append(AnyShapeSpec(name, Datatype.BYTES, shape, optional=optional))
        elif written in NUMBERS:
            self.arguments.append(AnyShapeSpec(name, NUMBERS[written], [1], optional=optional))
        elif optional:
            return
        else:
            raise LoadError(
                f"forward's argument {quoted(name)} is a {written}, which the protocol cannot "
                f"carry; take tensors, tuples of them, numbers, {_TEXTS} or one {_DICT}"
            )
        self._types[name] = written

    def _tensor_spec(self, name: str, recorded: Any, optional: bool) -> TensorSpec:
        if recorded.kind() != "TensorType" or recorded.sizes() is None:
            self.unknown |= {name}
            return AnyShapeSpec(name, Datatype.FP32, [-1], optional=optional)
        sizes = recorded.sizes()
        shape = [-1, *sizes[1:]] if sizes else []
        return RankSpec(name, datatype_of(name, recorded.dtype()), shape, optional=optional)

    def _forward(self, inputs: Tensors) -> Any:
        named = {spec.name for spec in self.arguments}
        others = {name: array for name, array in inputs.items() if name not in named}
        for name in () if self.takes_dict else others:
            raise bad_input(
                name,
                f"no such input; the model takes {listed(spec.name for spec in self.arguments)}",
            )
        for spec in self.arguments:
            if not spec.optional and spec.name not in inputs:
                raise bad_input(spec.name, "it is missing; send it")
        values: dict[str, Any] = dict.fromkeys(self._nullable)
        for name, written in self._types.items():
            if written == _DICT:
                values[name] = {key: to_torch(key, array) for key, array in others.items()}
            elif name in self._tuples:
                kind, parts = self._tuples[name]
                if any(part in inputs for part in parts):
                    for part in (part for part in parts if part not in inputs):
                        raise bad_input(
                            part, f"it is missing; send all of {listed(parts)}, or none"
                        )
                    values[name] = _nested(kind, (to_torch(part, inputs[part]) for part in parts))
            elif name in inputs:
                values[name] = _convert(name, inputs[name], written)
        return self.module(**values)


def _load(file: Path, is_traced: bool) -> Any:
    import torch

    if is_traced:
        with suppress(RuntimeError):  # Shapes cannot be restored for some kinds of argument.
            return torch.jit.load(str(file), map_location="cpu", _restore_shapes=True)
    return torch.jit.load(str(file), map_location="cpu")


def _is_tuple(kind: Any) -> bool:
    """Of tensors, or of such tuples."""
    return kind.kind() == "TupleType" and all(
        part.annotation_str == _TENSOR or _is_tuple(part) for part in kind.elements()
    )


def _tensors_in(name: str, kind: Any, recorded: Any) -> Iterator[tuple[str, Any]]:
    """A tuple's tensors are the inputs `<name>_0`, `<name>_1` and so on."""
    if kind.kind() != "TupleType":
        yield name, recorded
        return
    known = recorded if recorded.kind() == "TupleType" else kind
    for index, parts in enumerate(zip(kind.elements(), known.elements(), strict=True)):
        yield from _tensors_in(f"{name}_{index}", *parts)


def _nested(kind: Any, tensors: Iterator[Any]) -> Any:
    if kind.kind() != "TupleType":
        return next(tensors)
    return tuple([_nested(part, tensors) for part in kind.elements()])


def _convert(name: str, array: Any, written: str) -> Any:
    if written == _TENSOR:
        return to_torch(name, array)
    if written in NUMBERS:
        return to_number(name, array, written)
    rows = 1 if written == _TEXT else "N"
    if (
        not array.dtype.hasobject
        or array.shape[1:] not in ((), (1,))
        or rows not in ("N", array.size)
    ):
        got = f"{Datatype.of(array.dtype)} {list(array.shape)}"
        raise bad_input(name, f"the model takes BYTES [{rows}] or [{rows}, 1], got {got}")
    texts = as_text(name, array).ravel().tolist()
    return texts[0] if written == _TEXT else texts


def _traced_in_training(module: Any) -> bool:
    graph = module.inlined_graph
    return any(
        trains(node.kind(), [value.toIValue() for value in node.inputs()])
        for node in graph.nodes()
        if "dropout" in node.kind() or "batch_norm" in node.kind()
    )
