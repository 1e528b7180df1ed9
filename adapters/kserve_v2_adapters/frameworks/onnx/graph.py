"""Facts about an ONNX file that ONNX Runtime does not give, read without the `onnx` package."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from kserve_v2_adapters.common.graph_samples import GraphFacts, Vocabulary

# The few fields of onnx.proto that are needed: name, number and type. A star marks a repeated one.
_SCHEMA = {
    "Model": [("graph", 7, "Graph"), ("functions", 25, "*Function")],
    "Function": [("node", 7, "*Node")],
    "Graph": [("node", 1, "*Node"), ("input", 11, "*Value"), ("output", 12, "*Value")],
    "Node": [
        ("input", 1, "*string"),
        ("output", 2, "*string"),
        ("op_type", 4, "string"),
        ("attribute", 5, "*Attribute"),
    ],
    "Attribute": [
        ("name", 1, "string"),
        ("g", 6, "Graph"),
        ("ints", 8, "*int64"),
        ("strings", 9, "*bytes"),
    ],
    "Value": [("name", 1, "string"), ("type", 2, "Type")],
    "Type": [("tensor_type", 1, "TensorType")],
    "TensorType": [("shape", 2, "bytes")],
}
_VOCABULARIES = {"cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "pool_strings"}


def read_graph(file: Path) -> GraphFacts:
    """No facts if the file is not ONNX; the runtime has the better message for that."""
    from google.protobuf.message import DecodeError

    try:
        model = _model_class().FromString(file.read_bytes())
    except (DecodeError, OSError):
        return GraphFacts()
    graph = model.graph
    nodes = [*graph.node, *(node for function in model.functions for node in function.node)]
    return GraphFacts(
        operators=set(_operators(nodes)),
        scalars={value.name for value in (*graph.input, *graph.output) if _is_scalar(value)},
        labels=_map_labels(graph),
        vocabularies=_vocabularies(graph),
    )


def _operators(nodes: Iterable[Any]) -> Iterator[str]:
    for node in nodes:
        yield node.op_type
        for attribute in node.attribute:
            yield from _operators(attribute.g.node)


def _is_scalar(value: Any) -> bool:
    tensor = value.type.tensor_type
    return bool(tensor.HasField("shape") and not tensor.shape)


def _values(attribute: Any) -> tuple[Any, ...]:
    return (*attribute.ints, *(each.decode(errors="replace") for each in attribute.strings))


def _map_labels(graph: Any) -> dict[str, tuple[Any, ...]]:
    labels = {}
    for node in graph.node:
        if node.op_type == "ZipMap":
            keys = tuple(key for attribute in node.attribute for key in _values(attribute))
            labels.update(dict.fromkeys(node.output, keys))
        elif node.op_type == "Identity" and node.input and node.input[0] in labels:
            labels.update(dict.fromkeys(node.output, labels[node.input[0]]))
    return labels


def _vocabularies(graph: Any) -> dict[str, tuple[Vocabulary, ...]]:
    found: dict[str, tuple[Vocabulary, ...]] = {}
    sources = {value.name: {value.name} for value in graph.input}
    for node in graph.node:
        reached_by = set().union(*(sources.get(name, ()) for name in node.input))
        known = [each for each in node.attribute if each.name in _VOCABULARIES]
        if known and (values := _values(known[0])):
            vocabulary = Vocabulary(values, is_words=known[0].name == "pool_strings")
            for name in reached_by:
                found[name] = (*found.get(name, ()), vocabulary)
        elif not node.op_type.endswith(("Classifier", "Regressor")):
            sources.update(dict.fromkeys(node.output, reached_by))
    return found


@cache
def _model_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnx_outline.proto", package="outline")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, number, written in fields:
            kind = written.removeprefix("*")
            label = field_type.LABEL_OPTIONAL if kind == written else field_type.LABEL_REPEATED
            added = message.field.add(name=name, number=number, label=label)
            if kind in _SCHEMA:
                added.type, added.type_name = field_type.TYPE_MESSAGE, f".outline.{kind}"
            else:
                added.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("outline.Model"))
