"""Ragged batches for tensor backends: one flat tensor, and inputs that say where to cut it."""

import math

import numpy as np

from kserve_v2 import ServingError
from kserve_v2_adapters.common.tensors import Array, Tensors
from kserve_v2_adapters.servers.triton.config_file import Config, datatype_of


def batch_inputs(config: Config, requests: list[Tensors]) -> Tensors:
    made: Tensors = {}
    for entry in config["batch_input"]:
        shapes = [each[entry["source_input"][0]].shape for each in requests]
        values = np.asarray(_values(entry["kind"], shapes), datatype_of(entry).dtype)
        made |= dict.fromkeys(entry["target_name"], values)
    return made


def _values(kind: str, shapes: list[tuple[int, ...]]) -> Array:
    counts = [math.prod(shape) for shape in shapes]
    if kind == "BATCH_ELEMENT_COUNT":
        return np.array(counts)
    if kind.startswith("BATCH_ACCUMULATED_ELEMENT_COUNT"):
        return np.cumsum([0, *counts] if kind.endswith("WITH_ZERO") else counts)
    if kind == "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE":
        return np.zeros(max(counts))
    items = np.array([shape[1:] for shape in shapes for _ in range(shape[0])])
    return items.ravel() if kind.endswith("FLATTEN") else items


def scatter(name: str, array: Array, sources: list[Array]) -> list[Array]:
    """Give each request a piece of the shape of its own input."""
    sizes = [like.size for like in sources]
    if array.size != sum(sizes):
        raise ServingError(f'output "{name}": it has {array.size} values for {sum(sizes)} of input')
    pieces = np.split(array.ravel(), np.cumsum(sizes)[:-1])
    return [piece.reshape(like.shape) for piece, like in zip(pieces, sources, strict=True)]
