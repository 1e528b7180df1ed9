"""A program that `torch.export` saved."""

import json
import zipfile
from collections import namedtuple
from pathlib import Path
from typing import Any

from kserve_v2 import Datatype, TensorSpec
from kserve_v2_adapters.common.tensors import Tensors, check_inputs, to_torch
from kserve_v2_adapters.frameworks.torch.program import Program, trains
from kserve_v2_adapters.frameworks.torch.values import (
    NUMBERS,
    datatype_of,
    named_leaves,
    to_number,
)


class ExportedProgram(Program):
    def __init__(self, file: Path) -> None:
        import torch

        _register_named_tuples(file)
        with file.open("rb") as stream:  # Given a path, it insists on the ending.
            exported = torch.export.load(stream)
        self.module = exported.module()
        self._layout = exported.call_spec.in_spec
        nodes = {node.name: node for node in exported.graph.nodes}
        self.is_training = any(trains(str(node.target), node.args) for node in nodes.values())
        self.quantises_dynamically = any(
            "choose_qparams.tensor" in str(node.target) for node in nodes.values()
        )
        signature = exported.graph_signature
        given = [each.arg for each in signature.input_specs if each.kind.name == "USER_INPUT"]
        # A slot holds an input's name, or else the constant that the export fixed.
        self._slots: list[tuple[str | None, Any]] = []
        self._integers: set[str] = set()
        self.arguments: list[TensorSpec] = []
        for name, argument in zip(_input_names(exported, len(given)), given, strict=True):
            if hasattr(argument, "value"):
                self._slots.append((None, argument.value))
                continue
            value = nodes[argument.name].meta["val"]
            self._slots.append((name, None))
            self.arguments.append(_spec(name, value, [1]))
            if not isinstance(value, torch.Tensor):
                self._integers.add(name)
            elif value.ndim and not isinstance(value.shape[0], int):
                bounds = exported.range_constraints.get(value.shape[0].node.expr)
                if bounds is not None and bounds.upper.is_Integer:
                    self.most_rows = min(int(bounds.upper), self.most_rows or int(bounds.upper))
        results = [
            each.arg.value if hasattr(each.arg, "value") else nodes[each.arg.name].meta["val"]
            for each in signature.output_specs
            if each.kind.name == "USER_OUTPUT"
        ]
        returned = exported.call_spec.out_spec.unflatten(results)
        self.result_names = [name for name, _ in named_leaves(returned)]
        self.returns_dict = isinstance(returned, dict)
        self.outputs = [
            _spec(name, value, [len(value)] if isinstance(value, list) else [])
            for name, value in named_leaves(returned)
            if value is not None
        ]

    def _forward(self, inputs: Tensors) -> Any:
        check_inputs(self.arguments, inputs)
        leaves = [
            constant if name is None else self._convert(name, inputs[name])
            for name, constant in self._slots
        ]
        arguments, keywords = self._layout.unflatten(leaves)
        return self.module(*arguments, **keywords)

    def _convert(self, name: str, array: Any) -> Any:
        return to_number(name, array, "int") if name in self._integers else to_torch(name, array)


def _input_names(exported: Any, count: int) -> list[str]:
    """As `forward` spells them; the graph's own names are in lower case."""
    arguments, keywords = exported.call_spec.in_spec.unflatten([object() for _ in range(count)])
    names = exported.module_call_graph[0].signature.forward_arg_names or ()
    positional = [name for name in names if name not in keywords]
    if len(positional) != len(arguments):
        positional = [f"input_{index}" for index in range(len(arguments))]
    named = {**dict(zip(positional, arguments, strict=True)), **keywords}
    if len(named) == 1 and isinstance(only := next(iter(named.values())), dict):
        named = only
    return [name for name, leaf in named_leaves(named) if type(leaf) is object]


def _spec(name: str, value: Any, shape_of_plain: list[int]) -> TensorSpec:
    if hasattr(value, "dtype"):
        shape = [size if isinstance(size, int) else -1 for size in value.shape]
        return TensorSpec(name, datatype_of(name, value.dtype), shape)
    element = value[0] if isinstance(value, list) and value else value
    kind = type(element).__name__.removeprefix("Sym").lower()
    return TensorSpec(name, NUMBERS.get(kind, Datatype.BYTES), shape_of_plain)


def _register_named_tuples(file: Path) -> None:
    """PyTorch wants the classes that the exporting script had; their field names are enough."""
    from torch.utils import _pytree

    with zipfile.ZipFile(file) as archive:
        entries = [name for name in archive.namelist() if name.endswith("/models/model.json")]
        graph = json.loads(archive.read(entries[0]))["graph_module"] if entries else {}
    for name, fields in graph.get("treespec_namedtuple_fields", {}).items():
        if name not in _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            stand_in = namedtuple("Fields", fields["field_names"])  # type: ignore[misc]
            _pytree._register_namedtuple(stand_in, serialized_type_name=name)
