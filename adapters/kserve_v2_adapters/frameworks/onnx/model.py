"""Serves an ONNX file with ONNX Runtime."""

import ctypes
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kserve_v2 import Datatype, LoadError, TensorSpec
from kserve_v2_adapters.common.batch_probe import (
    Verdict,
)
from kserve_v2_adapters.common.graph_model import GraphModel
from kserve_v2_adapters.common.loading import check_options, require, thread_count
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Array,
    Tensors,
    as_text,
    bad_input,
    bad_inputs,
    quoted,
    summary,
)
from kserve_v2_adapters.frameworks.onnx.graph import read_graph
from kserve_v2_adapters.frameworks.onnx.providers import choose_providers

log = logging.getLogger("kserve_v2.adapters")

_DATATYPES = {
    **{f"tensor({each.lower()})": each for each in Datatype if each.kind in ("bool", "integer")},
    "tensor(float16)": Datatype.FP16,
    "tensor(bfloat16)": Datatype.BF16,
    "tensor(float)": Datatype.FP32,
    "tensor(double)": Datatype.FP64,
    "tensor(string)": Datatype.BYTES,
}
_MAP_TYPES = ("seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))")
_ONNX_BFLOAT16 = 16
_FATAL_ONLY = 4  # Failures are raised as well, and a caller's mistake is not worth a log line.
_INPUT_FAULT = re.compile(r"INVALID_ARGUMENT|broadcast|dimension|shape|unknown categ|by zero", re.I)
_RUNTIME_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cpp):\d+ [^(]*\(.*?\) (?:const )?"
)


class OnnxModel(GraphModel):
    """Takes its specs from the graph. `session` is the runtime's, once loaded."""

    platform = "onnx_onnxv1"

    def _open(self) -> None:
        check_options(self.options, {"providers": list, "device_ids": list, "threads": int})
        # The runtime reads this on import, and reports to its makers before any call can stop it.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._runtime = require("onnxruntime", extra="onnx", packages="onnxruntime")
        self._graph = read_graph(self.file)
        self.session = self._open_session()
        self.inputs = self._input_specs()
        self.outputs = self._output_specs()
        self._datatypes = {spec.name: spec.datatype for spec in self.outputs}

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """The graph's outputs of these names, or all of them."""
        names = list(outputs or self._datatypes)
        feed = {name: self._to_runtime(name, array) for name, array in inputs.items()}
        try:
            if any(self._datatypes[name] is Datatype.BF16 for name in names):
                results = self._run_for_bfloat16(names, feed)
            else:
                results = self.session.run(names, feed)
        except Exception as error:
            self._raise_if_bad_input(inputs, error)
            raise
        return {
            name: self._map_columns(name, result) if isinstance(result, list) else result
            for name, result in zip(names, results, strict=True)
        }

    def configure(self, settings: Any) -> None:
        """For subclasses: change the runtime's `SessionOptions` before the session opens."""

    def has_known_rank(self, name: str) -> bool:
        arguments = (*self.session.get_inputs(), *self.session.get_outputs())
        return all(
            each.type in _MAP_TYPES or self._shape(each) is not None
            for each in arguments
            if each.name == name
        )

    def judge_batching(self, inputs: Sequence[TensorSpec]) -> Verdict:
        # The scale is shared by the batch. Its effect can be too slight for samples to show.
        if any(operator.startswith("DynamicQuantize") for operator in self._graph.operators):
            return Verdict(0, "dynamic quantisation makes each row depend on the others")
        return super().judge_batching(inputs)

    def _open_session(self) -> Any:
        runtime = self._runtime
        runtime.disable_telemetry_events()
        settings = runtime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.intra_op_num_threads = thread_count(self.options)
        # Idle threads that spin take the cores that the server and other models need.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.configure(settings)
        providers = choose_providers(runtime, self.options, self.instance_index)
        try:
            session = runtime.InferenceSession(
                str(self.file), settings, [*providers], [*providers.values()]
            )
        except Exception as error:
            raise LoadError(
                f"ONNX Runtime {runtime.__version__} cannot load {self.file.name}: "
                f"{_plain(error, 500)}. Check that the file is whole and that any external data "
                "is beside it; a newer IR version or opset needs a newer onnxruntime"
            ) from None
        # After a device's error, the runtime would move the model to the CPU for good.
        session.disable_fallback()
        for provider in providers:
            if provider not in session.get_providers():
                fault = f"{provider} did not start; check its drivers, libraries and device"
                if self.options.get("providers") or "device_ids" in self.options:
                    raise LoadError(fault)
                log.warning("%s: %s. The model runs on the CPU", self.file, fault)
        return session

    def _input_specs(self) -> list[TensorSpec]:
        specs = [self._input_spec(argument) for argument in self.session.get_inputs()]
        # A default that a caller replaces is not rows, so it cannot be merged.
        if self.max_batch_size <= 0:
            defaults = self.session.get_overridable_initializers()
            specs += [self._input_spec(each, True) for each in defaults if each.type in _DATATYPES]
        return specs

    def _input_spec(self, argument: Any, has_default: bool = False) -> TensorSpec:
        wrapped = re.fullmatch(r"optional\((.*)\)", argument.type)
        datatype = _DATATYPES.get(wrapped[1] if wrapped else argument.type)
        if datatype is None:
            raise LoadError(
                f"input {quoted(argument.name)} has the type {argument.type}, which the protocol "
                "cannot carry; export the model with tensor inputs"
            )
        shape = self._shape(argument)
        return (AnyShapeSpec if shape is None else TensorSpec)(
            argument.name,
            datatype,
            [-1] if shape is None else shape,
            optional=has_default or bool(wrapped),
            text=datatype is Datatype.BYTES,
        )

    def _output_specs(self) -> list[TensorSpec]:
        """The runtime lets an output differ from its declared shape, and exporters rely on it."""
        arguments = self.session.get_outputs()
        # The one call that returns BF16 takes no text and returns no maps.
        bfloat16_works = all(spec.datatype is not Datatype.BYTES for spec in self.inputs) and all(
            argument.type not in _MAP_TYPES for argument in arguments
        )
        specs: list[TensorSpec] = []
        left_out = []
        for argument in arguments:
            name, datatype = argument.name, _DATATYPES.get(argument.type)
            if argument.type in _MAP_TYPES:
                labels = self._graph.labels.get(name, ())
                shape = [-1, len(labels) or -1]
                specs.append(AnyShapeSpec(name, Datatype.FP32, shape, columns=labels))
            elif datatype and (bfloat16_works or datatype is not Datatype.BF16):
                known = self._shape(argument)
                specs.append(AnyShapeSpec(name, datatype, [-1] if known is None else known))
            else:
                left_out.append(f"{quoted(name)} ({argument.type})")
        fault = f"cannot serve output {', '.join(left_out)}; export it as a plain tensor"
        if not specs:
            raise LoadError(fault)
        if left_out:
            log.warning("%s: %s. The other outputs are served", self.file, fault)
        return specs

    def _shape(self, argument: Any) -> list[int] | None:
        """None if the rank is unknown."""
        if not argument.shape and argument.name not in self._graph.scalars:
            return None
        return [size if isinstance(size, int) and size >= 0 else -1 for size in argument.shape]

    def _to_runtime(self, name: str, array: Array) -> Any:
        if array.dtype.hasobject:
            return as_text(name, array)  # The runtime would take the repr of bytes.
        if array.dtype == Datatype.BF16.dtype:
            bits = np.require(array, requirements="C").view(np.uint16)
            return self._runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _ONNX_BFLOAT16)
        return array

    def _run_for_bfloat16(self, names: list[str], feed: dict[str, Any]) -> list[Array]:
        wrap = self._runtime.OrtValue.ortvalue_from_numpy
        values = {
            name: wrap(np.require(each, requirements="C")) if isinstance(each, np.ndarray) else each
            for name, each in feed.items()
        }
        return [_from_value(each) for each in self.session.run_with_ort_values(names, values)]

    def _map_columns(self, name: str, maps: list[dict[Any, float]]) -> Array:
        labels = self._graph.labels.get(name) or sorted(maps[0] if maps else ())
        rows = [[scores[label] for label in labels] for scores in maps]
        return np.array(rows, dtype=np.float32).reshape(len(maps), len(labels))

    def _raise_if_bad_input(self, inputs: Tensors, error: Exception) -> None:
        """Raise InvalidRequest if the inputs explain the runtime's error."""
        # Sizes of one name are compared only now: some graphs give one name to unrelated sizes.
        seen: dict[str, tuple[str, int]] = {}
        for argument in self.session.get_inputs():
            shape = inputs[argument.name].shape if argument.name in inputs else ()
            for symbol, size in zip(argument.shape, shape, strict=False):
                if isinstance(symbol, str) and symbol:
                    other, other_size = seen.setdefault(symbol, (argument.name, size))
                    if size != other_size:
                        raise bad_input(
                            argument.name,
                            f"its dimension {quoted(symbol)} is {size}, but in {quoted(other)} "
                            f"it is {other_size}; send the same size for both",
                        ) from None
        if _INPUT_FAULT.search(_cause(error)):
            raise bad_inputs(inputs, f"the model refused the request: {_plain(error)}") from None


def _cause(error: Exception) -> str:
    """The status and the reason, without the names of nodes and C++ functions."""
    status = re.match(r"\[ONNXRuntimeError\] : \d+ : (\w+)", str(error))
    return f"{status[1] if status else ''} {_plain(error, 2000).rpartition('Status Message:')[2]}"


def _plain(error: Exception, limit: int = 400) -> str:
    return summary(_RUNTIME_NOISE.sub("", str(error)), limit).rstrip(".")


def _from_value(value: Any) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    array = np.empty(value.shape(), Datatype.BF16.dtype)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
