"""Serves a TensorFlow SavedModel, or a Keras file."""

import os
from collections.abc import Sequence
from contextlib import suppress

from kserve_v2 import Context, InvalidRequest, LoadError, TensorSpec
from kserve_v2_adapters.common.batch_probe import Verdict
from kserve_v2_adapters.common.graph_model import GraphModel
from kserve_v2_adapters.common.loading import check_options, require, thread_count
from kserve_v2_adapters.common.tensors import Tensors, listed, quoted, summary
from kserve_v2_adapters.frameworks.tensorflow.files import DEFAULT, read_keras, read_saved_model
from kserve_v2_adapters.frameworks.tensorflow.functions import Function


class TensorFlowModel(GraphModel):
    """Its specs are those of one signature. A request may name another."""

    platform = "tensorflow_savedmodel"

    def _open(self) -> None:
        check_options(self.options, {"signature": str, "tags": list, "threads": int})
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        os.environ.setdefault("KERAS_BACKEND", "tensorflow")
        tf = require("tensorflow", extra="tensorflow", packages="tensorflow-cpu")
        with suppress(RuntimeError):  # Another model in this process has already run.
            tf.config.threading.set_intra_op_parallelism_threads(thread_count(self.options))
        try:
            self._functions = self._read()
        except LoadError:
            raise
        except Exception as error:
            raise LoadError(
                f"TensorFlow {tf.__version__} cannot load {self.file} ({summary(error, 500)}); "
                "check that it is whole, and needs no custom layer or operator"
            ) from None
        first = DEFAULT if DEFAULT in self._functions else min(self._functions)
        name = self.options.get("signature", first)
        if name not in self._functions:
            raise LoadError(self._no_signature(name))
        self._usual = usual = self._functions[name]
        self.inputs, self.outputs = usual.inputs, usual.outputs
        self.request_parameters = {"signature_name": name}
        self.check_inputs = self.check_outputs = all(
            (each.given, each.made) == (usual.given, usual.made)
            for each in self._functions.values()
        )

    def _read(self) -> dict[str, Function]:
        if self.file.is_dir():
            return read_saved_model(self.file, self.options.get("tags", ["serve"]))
        return read_keras(self.file)

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        name = context.parameters["signature_name"]
        if (function := self._functions.get(name) if name else self._usual) is None:
            raise InvalidRequest(self._no_signature(name))
        return function.run(
            inputs if self.check_inputs else function.fitted(inputs), context.outputs
        )

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        return self._usual.run(inputs, outputs)

    def has_known_rank(self, name: str) -> bool:
        tensors = (*self._usual.given, *self._usual.made)
        return all(each.shape is not None for each in tensors if each.name == name)

    def judge_batching(self, inputs: Sequence[TensorSpec]) -> Verdict:
        """One limit holds for all of the signatures, so each must pass."""
        limits = []
        for name, function in self._functions.items():
            limit, reason = self._judge(function.run, function.inputs)
            if not limit:
                return Verdict(0, f"in signature {quoted(name)}, {reason}")
            limits.append(limit)
        return Verdict(min(limits))

    def _no_signature(self, name: str) -> str:
        return f"there is no signature {quoted(name)}; the model has {listed(self._functions)}"
