"""Reads a loaded model's attributes into the description that the server gets."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kserve_v2.api.handle import Replies, ServerConnection
from kserve_v2.api.model import Model
from kserve_v2.api.questions import CheckSettings
from kserve_v2.api.settings import ASYNC_CONCURRENCY, KEYS, Settings, normal_form
from kserve_v2.api.source import ModelSource
from kserve_v2.ipc.description import Description
from kserve_v2.protocol.classification import place_labels
from kserve_v2.protocol.datatypes import HAS_BF16, Datatype
from kserve_v2.protocol.errors import LoadError, ServingError, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.outputs import conform_outputs
from kserve_v2.protocol.parameters import declare
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.worker.sanitize import as_json


def runs_on_a_loop(model: Model) -> bool:
    method = model.execute if _overrides(model, "execute") else model.predict
    return _is(method, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def describe(model: Model, source: ModelSource, server: ServerConnection) -> Description:
    """Read a loaded model's attributes. Raises LoadError if they cannot be served."""
    if not _overrides(model, "predict") and not _overrides(model, "execute"):
        raise LoadError(f"{type(model).__name__} must define predict(self, inputs, context)")
    signature = signature_of(model)
    for spec in signature.inputs + signature.outputs if not HAS_BF16 else ():
        if spec.datatype is Datatype.BF16:
            raise LoadError(f"{quoted(spec.name)} is BF16; install ml-dtypes in its environment")
    unmerged = signature.mix_parameters or any(spec.ragged for spec in signature.inputs)
    if (unmerged or model.http_routes) and not _overrides(model, "execute"):
        raise LoadError(
            "ragged inputs, mix_parameters and http_routes need execute(self, requests)"
        )
    is_async = runs_on_a_loop(model)
    values = {key: getattr(model, key) for key in KEYS if hasattr(model, key)}
    for key in (
        "isolation",
        "environment",
        "threads",
    ):  # settled before any of the model's code ran
        values.pop(key, None)
    values = _checked({**values, **source.settings}, server)
    if _generates(model) and not _overrides(model, "execute"):
        values["max_batch_size"] = 0
    if is_async and not values["max_batch_size"]:
        values.setdefault("max_concurrency", ASYNC_CONCURRENCY)
    if isinstance(source.adapter, Model):
        # There is only the one object, so its instances are threads that share it.
        values["max_concurrency"] = values.get("max_concurrency", 1) * values.pop("instances", 1)
    if values["max_batch_size"] and not signature.only_describes:
        _check_batchable(signature)
    _check_padding(signature, values.get("pad_inputs", {}), values.get("trim_outputs", ()))
    if values.get("response_cache") and (signature.streaming or values.get("sequences")):
        raise LoadError("streams and sequences cannot be cached; turn the response cache off")
    # The others need each request on its own: to cancel it, to decode it, or to keep its state.
    one_by_one = is_async or signature.streaming or values.get("sequences")
    one_by_one = one_by_one or not signature.check_outputs or any(s.text for s in signature.inputs)
    one_by_one = one_by_one or signature.streams_on_request or model.reads_predictions
    takes_merged = not one_by_one and not _overrides(model, "execute")
    labels = {**model.output_labels, **place_labels(source.output_labels, signature.outputs)}
    return Description(
        signature,
        Settings(**values),
        is_async,
        _example(source.example or model.example, signature),
        {str(name): list(map(str, each)) for name, each in labels.items()},
        model.reported_config,
        tuple(map(str, model.load_notes)),
        _overrides(model, "report_ready"),
        as_json(dict(model.reported_metadata)),
        tuple((str(method).upper(), str(path)) for method, path in model.http_routes),
        bool(model.reads_predictions),
        takes_merged,
        warnings=tuple(map(str, model.load_warnings)),
        held_models=as_json(model.held_models),
    )


def signature_of(model: Model) -> Signature:
    return Signature(
        platform=str(model.platform),
        inputs=_specs(model, "inputs"),
        outputs=_specs(model, "outputs"),
        check_inputs=bool(model.check_inputs),
        streaming=bool(model.streaming) or _generates(model),
        check_outputs=bool(model.check_outputs),
        takes_table=bool(model.takes_table),
        mix_parameters=bool(model.mix_parameters),
        streams_on_request=bool(model.streams_on_request),
        parameters=declare(model.request_parameters),
        is_function=bool(model.is_function),
    )


def _generates(model: Model) -> bool:
    return _is(model.predict, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def _checked(given: Mapping[str, Any], server: ServerConnection) -> dict[str, Any]:
    """The front process checks the settings, so that a worker needs no pydantic."""
    values = {key: _plain(value, repr(value)) for key, value in given.items()}
    try:
        next(Replies(server, CheckSettings(values)))
    except ServingError as error:
        raise LoadError(str(error)) from None
    return normal_form(values)


def _plain(value: Any, otherwise: str | None = None) -> Any:
    """What a message can carry. Any other object becomes `otherwise`, which no setting takes."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (bool, int, float, str, type(None)) else otherwise


def _overrides(model: Model, name: str) -> bool:
    return getattr(getattr(model, name), "__func__", None) is not getattr(Model, name)


def _is(method: Callable[..., Any], *tests: Callable[[Any], bool]) -> bool:
    return any(test(method) or test(inspect.unwrap(method)) for test in tests)


def _specs(model: Model, side: str) -> tuple[TensorSpec, ...]:
    specs = getattr(model, side)
    if not isinstance(specs, list | tuple) or not all(isinstance(s, TensorSpec) for s in specs):
        raise LoadError(f'{side} must be a list like [TensorSpec("x", "FP32", [-1, 4])]')
    names = [spec.name for spec in specs]
    for name in names:
        if names.count(name) > 1:
            raise LoadError(f"{side} names {quoted(name)} twice; give each tensor its own name")
    return tuple(specs)


def _check_batchable(signature: Signature) -> None:
    for spec in signature.inputs + signature.outputs:
        if spec.shape[:1] != (-1,):
            raise LoadError(
                f"tensor {quoted(spec.name)} has shape {list(spec.shape)}, but batching needs "
                "-1 as every tensor's first dimension; add it, or set max_batch_size = 0"
            )


def _check_padding(
    signature: Signature, padded: Mapping[str, float], trimmed: Sequence[str]
) -> None:
    for name, value in padded.items():
        spec = signature.inputs_by_name.get(name)
        if spec is None or spec.shape[1:2] != (-1,) or spec.datatype.kind == "bytes":
            raise LoadError(
                f"pad_inputs: {quoted(name)} must be an input of numbers, whose second size is -1"
            )
        if spec.datatype.kind != "float" and np.array(value).astype(spec.datatype.dtype) != value:
            raise LoadError(
                f"pad_inputs: {quoted(name)} is {spec.datatype}, which cannot hold {value}"
            )
    for name in trimmed:
        if signature.outputs and name not in signature.outputs_by_name:
            raise LoadError(f"trim_outputs: the model has no output {quoted(name)}")


def _example(example: Any, signature: Signature) -> Tensors:
    if not isinstance(example, Mapping):
        return {}
    specs = signature.inputs if signature.check_inputs else ()
    floats = {spec.name for spec in specs if spec.datatype.kind == "float"}
    try:
        # People write 1 for 1.0.
        given = {k: np.asarray(v, float) if k in floats else v for k, v in example.items()}
        return conform_outputs(Signature("", (), specs), given, ())
    except Exception as error:
        fault = str(error).replace("output", "input", 1).replace("the model returned", "it has")
        raise LoadError(f"example must hold valid inputs by name ({fault})") from None
