"""Opens a SavedModel, a Keras file or a frozen graph, as functions by their signature's name."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import listed, quoted
from kserve_v2_adapters.frameworks.tensorflow.functions import Function

DEFAULT = "serving_default"


def read_saved_model(folder: Path, tags: Sequence[str]) -> dict[str, Function]:
    import tensorflow as tf

    saved = tf.saved_model.load(str(folder), list(tags))
    if not saved.signatures:
        raise LoadError(
            f"{folder} has no signature; save it with tf.saved_model.save(..., signatures=...), "
            "or with a Keras model's export"
        )

    def call(name: str, inputs: dict[str, Any]) -> Any:
        return saved.signatures[name](**inputs)  # Its variables live only as long as `saved`.

    return {
        name: Function(
            partial(call, name),
            dict(sorted(each.structured_input_signature[1].items())),
            dict(sorted(each.structured_outputs.items())),
        )
        for name, each in saved.signatures.items()
    }


def read_keras(file: Path) -> dict[str, Function]:
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(file, compile=False)
    if not getattr(model, "inputs", None):
        raise LoadError(
            f"{file.name} does not record its inputs, as a subclassed model does not; "
            'save it with model.export("folder"), and serve that'
        )
    given = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    names = _names(given, [each.name for each in model.inputs])
    specs = {
        name: tf.TensorSpec(each.shape, each.dtype)
        for name, each in zip(names, keras.tree.flatten(given), strict=True)
    }

    def call(inputs: dict[str, Any]) -> dict[str, Any]:
        arguments = keras.tree.pack_sequence_as(given, [inputs[name] for name in names])
        result = model(arguments, training=False)
        tensors = keras.tree.flatten(result)
        usual = getattr(model, "output_names", ()) if len(tensors) > 1 else ()
        if len(set(usual)) != len(tensors):
            usual = [f"output_{index}" for index in range(len(tensors))]
        return dict(zip(_names(result, usual), tensors, strict=True))

    traced = tf.function(call, autograph=False).get_concrete_function(specs)
    return {DEFAULT: Function(lambda x: (model, traced(x))[1], specs, traced.structured_outputs)}


def _names(structure: Any, otherwise: Sequence[str]) -> list[str]:
    """In the order of `keras.tree.flatten`."""
    import keras

    paths = [path for path, _ in keras.tree.flatten_with_path(structure)]
    has_keys = all(len(path) == 1 and isinstance(path[0], str) for path in paths)
    return [path[0] for path in paths] if has_keys else list(otherwise)


def read_graph_def(
    file: Path, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, Function]:
    """The file does not say which of its tensors are the inputs and the outputs."""
    import tensorflow as tf

    definition = tf.compat.v1.GraphDef.FromString(file.read_bytes())
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])

    def tensor(name: str) -> Any:
        try:
            return whole.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, ValueError):
            known = listed(node.name for node in definition.node)
            raise LoadError(f"{file.name} has no tensor {quoted(name)}; it has {known}") from None

    feeds, fetches = ({name: tensor(name) for name in side} for side in (inputs, outputs))
    pruned = whole.prune(list(feeds.values()), fetches)
    return {DEFAULT: Function(lambda x: pruned(*map(x.get, feeds)), feeds, fetches)}
