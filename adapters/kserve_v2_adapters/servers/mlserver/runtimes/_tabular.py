"""What the runtimes for tabular models share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import listed, quoted, summary
from kserve_v2_adapters.frameworks.xgboost.model import LIBRARY_NOISE
from kserve_v2_adapters.servers.mlserver.interface.errors import InferenceError
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest, RequestOutput
from kserve_v2_adapters.servers.mlserver.interface.utils import get_model_uri


async def model_file(settings: ModelSettings, well_known: Sequence[str]) -> Path:
    uri = await get_model_uri(settings, well_known)
    if Path(uri).is_dir():
        raise LoadError(
            f"{uri} holds none of {listed(well_known)}; point parameters.uri at the model's file"
        )
    if not Path(uri).is_file():
        raise LoadError(f"{uri} is not a local file; download it, and point parameters.uri at that")
    return Path(uri)


def choose_outputs(
    payload: InferenceRequest, model: Any, methods: Sequence[str], default: str
) -> InferenceRequest:
    """Each output names one of the model's methods."""
    offered = [name for name in methods if hasattr(model, name)]
    for output in payload.outputs or ():
        if output.name not in offered:
            raise InferenceError(
                f"output {quoted(output.name)}: this {type(model).__name__} gives {listed(offered)}"
            )
    if not payload.outputs and not hasattr(model, default):
        raise InferenceError(
            f"this {type(model).__name__} has no {quoted(default)}; "
            f"name an output among {listed(offered)}"
        )
    payload.outputs = payload.outputs or [RequestOutput(name=default)]
    return payload


@contextmanager
def as_bad_request(payload: InferenceRequest, *own_errors: type[Exception]) -> Iterator[None]:
    """These are what the libraries raise for data of the wrong shape, type or value."""
    refusals: tuple[type[Exception], ...] = (ValueError, TypeError, LookupError, OverflowError)
    try:
        yield
    except refusals + own_errors as error:
        names = listed(each.name for each in payload.inputs)
        fault = summary(LIBRARY_NOISE.sub("", str(error)))
        raise InferenceError(f"the model refused the inputs {names}: {fault}") from None
