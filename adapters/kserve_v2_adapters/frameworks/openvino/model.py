"""Serves a model in OpenVINO's format: an XML file, with its weights beside it."""

import re
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kserve_v2 import Datatype, LoadError
from kserve_v2_adapters.common.graph_model import GraphModel, GraphTensor
from kserve_v2_adapters.common.loading import check_options, require, thread_count
from kserve_v2_adapters.common.tensors import Tensors, bad_inputs, quoted, summary

_DATATYPES = {
    "boolean": Datatype.BOOL,
    **{f"f{bits}": Datatype[f"FP{bits}"] for bits in (16, 32, 64)},
    **{f"i{bits}": Datatype[f"INT{bits}"] for bits in (8, 16, 32, 64)},
    **{f"u{bits}": Datatype[f"UINT{bits}"] for bits in (8, 16, 32, 64)},
}
_INPUT_FAULT = re.compile(r"shape|dimension|broadcast", re.I)
_NOISE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


class OpenVinoModel(GraphModel):
    platform = "openvino"
    known_names: Collection[str] = ()  # A tensor may have several names; these are preferred.

    def _open(self) -> None:
        check_options(self.options, {"device": str, "properties": Mapping, "threads": int})
        # On import the library reports to its makers, unless it finds this package missing.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        library = require("openvino", extra="openvino", packages="openvino")
        device, properties = self.options.get("device", "CPU"), {}
        if device == "CPU":
            # Pinned, the threads of every worker would crowd onto the same first cores.
            threads = thread_count(self.options)
            properties = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        try:
            core = library.Core()
            graph = core.read_model(self.file)
            self.adjust(graph)
            properties |= self.options.get("properties", {})
            self._compiled = core.compile_model(graph, device, properties)
        except RuntimeError as error:
            raise LoadError(
                f"OpenVINO cannot load {self.file.name}: {_plain(error)}. Check that it is whole, "
                f"that {self.file.stem}.bin is beside it, and that the device is there"
            ) from None
        self._given = self._described("input", self._compiled.inputs)
        self._made = self._described("output", self._compiled.outputs)
        self.inputs = [each.as_input() for each in self._given]
        self.outputs = [each.as_output() for each in self._made]
        self._threads = threading.local()

    def adjust(self, graph: Any) -> None:
        """For subclasses: change the library's `Model` before it is compiled."""

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        if not hasattr(self._threads, "request"):  # A request runs one call at a time.
            self._threads.request = self._compiled.create_infer_request()
        try:
            results = self._threads.request.infer([inputs[each.name] for each in self._given])
        except RuntimeError as error:
            if _INPUT_FAULT.search(cause := _plain(error)):
                raise bad_inputs(inputs, f"the model refused the request: {cause}") from None
            raise
        made = {each.name: results[index] for index, each in enumerate(self._made)}
        return {name: made[name] for name in outputs} or made

    def has_known_rank(self, name: str) -> bool:
        tensors = (*self._given, *self._made)
        return all(each.shape is not None for each in tensors if each.name == name)

    def _described(self, side: str, ports: Sequence[Any]) -> list[GraphTensor]:
        tensors = []
        for index, port in enumerate(ports):
            usual = port.any_name if port.names else f"{side}_{index}"
            name = min(port.names.intersection(self.known_names), default=usual)
            if (kind := port.element_type.get_type_name()) not in _DATATYPES:
                raise LoadError(
                    f"{side} {quoted(name)} has the type {kind}, which is not served; "
                    "convert the model with a plain number type there"
                )
            sizes, shape = port.partial_shape, None
            if sizes.rank.is_static:
                shape = tuple(each.get_length() if each.is_static else -1 for each in sizes)
            tensors.append(GraphTensor(name, _DATATYPES[kind], shape))
        return tensors


def _plain(error: Exception) -> str:
    return summary(_NOISE.sub("", str(error)), 400).rstrip(".")
