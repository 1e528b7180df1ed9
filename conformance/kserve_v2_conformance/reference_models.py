"""Writes the reference models, which let the runner check every value that it sends."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kserve_v2_conformance.extension_models import (
    EXTENSION_MODELS,
    OUR_HEAD,
    TRITON_HEAD,
    ExtensionModel,
    Specs,
)
from kserve_v2_conformance.options import CannotTest
from kserve_v2_conformance.tensors import DATATYPES


@dataclass(frozen=True)
class Echo:
    name: str
    tensors: list[tuple[str, list[int]]]  # the datatype and shape of each input, and its output
    batch_size: int = 0

    def specs(self, side: str) -> Specs:
        return [(f"{side}{index}", *tensor) for index, tensor in enumerate(self.tensors)]


ECHOES = [
    *(Echo(f"echo_{name.lower()}", [(name, [-1, -1])]) for name in DATATYPES),
    Echo("echo_fixed", [("FP32", [2, 3, 4])]),
    Echo("echo_batched", [("INT32", [-1, 4]), ("FP32", [-1, -1])], batch_size=16),
]

_OURS = """\
from kserve_v2 import Model, TensorSpec


class Echo(Model):
    inputs = [TensorSpec(*spec) for spec in {inputs}]
    outputs = [TensorSpec(*spec) for spec in {outputs}]
    max_batch_size = {batch_size}
    max_delay_ms = 5

    def predict(self, inputs, context):
        return {{name.replace("in", "out"): array for name, array in inputs.items()}}
"""
_TRITON = """\
import triton_python_backend_utils as utils


class TritonPythonModel:
    def execute(self, requests):
        return [utils.InferenceResponse([echo(each) for each in r.inputs()]) for r in requests]


def echo(tensor):
    return utils.Tensor(tensor.name().replace("in", "out"), tensor.as_numpy())
"""
# Like MLServer's own runtimes, it decodes with the numpy codec and refuses an unknown output.
_MLSERVER = """\
import numpy
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse, ResponseOutput


class Echo(MLModel):
    async def predict(self, payload):
        if not payload.inputs:  # MLServer's batcher never answers for a reply with no outputs.
            raise InferenceError("there are no inputs")
        outputs = [echo(each) for each in payload.inputs]
        wanted = {each.name for each in payload.outputs or outputs}
        if unknown := wanted - {each.name for each in outputs}:
            raise InferenceError(f"unknown outputs: {sorted(unknown)}")
        outputs = [each for each in outputs if each.name in wanted]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)


def echo(tensor):
    if tensor.datatype == "BYTES":  # The codec takes BYTES for one fixed-width buffer.
        array = numpy.array(tensor.data.root, object).reshape(tensor.shape)
    else:
        array = NumpyCodec.decode_input(tensor)
    return ResponseOutput(
        name=tensor.name.replace("in", "out"),
        datatype=tensor.datatype,
        shape=list(array.shape),
        data=array.ravel().tolist(),
    )
"""


def _ours(echo: Echo) -> dict[str, str]:
    sides = {"inputs": echo.specs("in"), "outputs": echo.specs("out")}
    return {"1/model.py": _OURS.format(**sides, batch_size=echo.batch_size)}


def _ours_extended(model: ExtensionModel) -> dict[str, str]:
    return {"1/model.py": OUR_HEAD.format(model=model) + model.ours}


def _triton(echo: Echo) -> dict[str, str]:
    config = _config(echo.specs("in"), echo.specs("out"), echo.batch_size)
    if echo.batch_size:
        config += "dynamic_batching { max_queue_delay_microseconds: 5000 }\n"
    return {"config.pbtxt": config, "1/model.py": _TRITON}


def _triton_extended(model: ExtensionModel) -> dict[str, str]:
    config = _config(model.inputs, model.outputs, model.batch_size, model.labels) + model.config
    labels = {f"{name}.txt": "\n".join(lines) + "\n" for name, lines in model.labels.items()}
    return {"config.pbtxt": config, "1/model.py": TRITON_HEAD + model.triton, **labels}


def _config(inputs: Specs, outputs: Specs, batch_size: int, labelled: Collection[str] = ()) -> str:
    lines = ['backend: "python"', f"max_batch_size: {batch_size}"]
    for side, specs in (("input", inputs), ("output", outputs)):
        for name, datatype, shape in specs:
            kind, dims = datatype.replace("BYTES", "STRING"), shape[bool(batch_size) :]
            labels = f' label_filename: "{name}.txt"' if name in labelled else ""
            lines.append(f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: {dims}{labels} }}')
    return "\n".join([*lines, "instance_group { kind: KIND_CPU }\n"])


def _mlserver(echo: Echo) -> dict[str, str]:
    settings = {
        "name": echo.name,
        "implementation": "echo.Echo",
        "versions": ["1"],
        "parameters": {"version": "1"},
        **({"max_batch_size": echo.batch_size, "max_batch_time": 0.005} if echo.batch_size else {}),
    }
    for side in ("in", "out"):
        keys = ("name", "datatype", "shape")
        settings[f"{side}puts"] = [dict(zip(keys, each, strict=True)) for each in echo.specs(side)]
    return {"model-settings.json": json.dumps(settings, indent=2) + "\n", "echo.py": _MLSERVER}


LAYOUTS = {"kserve-v2": _ours, "triton": _triton, "mlserver": _mlserver}
_EXTENDED_LAYOUTS = {"kserve-v2": _ours_extended, "triton": _triton_extended}


def write_models(folder: Path, layout: str) -> list[str]:
    """Returns their names. A file that holds something else is never overwritten."""
    # MLServer has no BF16, and Triton's Python backend hands it over only by DLPack.
    echoes = [each for each in ECHOES if layout == "kserve-v2" or each.name != "echo_bf16"]
    models = {echo.name: LAYOUTS[layout](echo) for echo in echoes}
    if files_of := _EXTENDED_LAYOUTS.get(layout):
        models |= {name: files_of(model) for name, model in EXTENSION_MODELS.items()}
    files = {
        folder / model / name: text for model in models for name, text in models[model].items()
    }
    try:
        for file, text in files.items():
            if file.exists() and file.read_bytes() != text.encode():
                raise CannotTest(f"{file} exists, and differs; choose an empty folder")
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
    except OSError as error:
        raise CannotTest(f"cannot write {error.filename}: {error.strerror}") from None
    return list(models)
