"""Inputs for a model: made from its metadata, or read from the user's file."""

import json
import math
import random
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kserve_v2_conformance.options import CannotTest, read_text
from kserve_v2_conformance.tensors import FLOATS, Tensor, flattened, pack, rounded
from kserve_v2_conformance.verdicts import Failure
from kserve_v2_conformance.wires.base import Inference, check_tensor_fields

_WORDS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india")


def made_up(name: str, datatype: str, shape: list[int], seed: int, small: bool) -> Tensor:
    """Every datatype holds these values exactly. `small` integers suit ids, masks and classes."""
    rng, count = random.Random(f"{name} {seed}"), math.prod(shape)
    values: list[Any]
    if datatype == "BYTES":
        values = [f"{rng.choice(_WORDS)} {seed}".encode() for _ in range(count)]
    elif datatype == "BOOL":
        values = [rng.random() < 0.5 for _ in range(count)]
    elif datatype in FLOATS:
        values = [rng.randrange(1, 256) / 32 for _ in range(count)]
    else:
        values = [
            1 if small and not seed else rng.randrange(1, 10 if small else 128)
            for _ in range(count)
        ]
    return Tensor(name, datatype, shape, values)


def varied(tensor: Tensor, seed: int) -> Tensor:
    """Like the user's own, which may hold ids or categories: only floats are changed."""
    if tensor.datatype not in FLOATS or not seed:
        return tensor
    rng = random.Random(f"{tensor.name} {seed}")
    values = [value * rng.uniform(0.25, 1) for value in tensor.values]
    return replace(tensor, values=rounded(tensor.datatype, values))


@dataclass(frozen=True)
class Sample:
    file: str
    request: Inference  # its model is "" if the user named none


def read_sample(argument: str) -> Sample:
    """`FILE` or `MODEL=FILE`, holding the JSON body of an inference request."""
    model, separator, file = argument.partition("=")
    if not separator or Path(argument).exists():
        model, file = "", argument
    try:
        document = json.loads(read_text(file))
        if not isinstance(document, dict) or not isinstance(document.get("inputs"), list):
            raise ValueError('it must be the body of an inference request, with an "inputs" list')
        outputs = {each["name"]: _parameters(each) for each in document.get("outputs") or ()}
        request = Inference(
            model or str(document.get("model_name") or ""),
            [_tensor(entry) for entry in document["inputs"]],
            parameters=_parameters(document),
            outputs=list(outputs),
            output_parameters=outputs,
        )
    except (KeyError, TypeError):
        raise CannotTest(f'{file}: "outputs" must be a list of objects with a "name"') from None
    except (ValueError, Failure) as error:
        raise CannotTest(f"{file}: {error}") from None
    return Sample(file, request)


def _tensor(entry: Any) -> Tensor:
    check_tensor_fields(entry, least_size=0)
    name, datatype, shape = entry["name"], entry["datatype"], entry["shape"]
    values = flattened(entry.get("data", []))
    if len(values) != math.prod(shape):
        raise ValueError(f"input {name!r} needs {math.prod(shape)} values, but has {len(values)}")
    try:
        if datatype == "BYTES":
            values = [value.encode() for value in values]
        elif datatype in FLOATS:
            values = [math.nan if value is None else value for value in values]
        elif datatype == "BOOL":
            values = [{0: False, 1: True}[value] for value in values]
        pack(datatype, values)
    except (AttributeError, KeyError, TypeError, OverflowError, struct.error):
        raise ValueError(f"input {name!r} holds a value that is not {datatype}") from None
    return Tensor(name, datatype, shape, values, _parameters(entry))


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    given = holder.get("parameters") or {}
    if not isinstance(given, dict) or any(isinstance(v, list | dict) for v in given.values()):
        raise ValueError('"parameters" must be an object of strings, numbers and booleans')
    # Each encoding adds its own binary_data parameters.
    return {k: v for k, v in given.items() if v is not None and not k.startswith("binary_data")}
