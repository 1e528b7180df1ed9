"""What the console is told about one model."""

import base64
import json
import math
from dataclasses import asdict
from typing import Any

from kserve_v2.api.settings import Settings
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.console.sample_inputs import (
    first_value,
    is_typed_as_json,
    sample_files,
    sample_inputs,
)
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.protocol.tasks import Task, task_of

_MOST_SAMPLE_VALUES = 4096
_MOST_SAMPLE_BYTES = 4 << 20


def model_view(model: ServedModel, service: Service) -> dict[str, Any]:
    signature, settings, task = (
        model.signature,
        model.description.settings,
        task_of(model.signature),
    )
    stream_form = service.options.grpc_stream_form
    if stream_form == "auto":
        stream_form = "mlserver" if model.dialect.bare_stream_replies else "triton"
    generates = bool(task and task.name == "generate")
    defaults = asdict(Settings())
    return {
        "name": model.name,
        "version": model.version,
        "has_other_versions": len(service.catalog.serving.get(model.name, ())) > 1,
        "task": task and task.name,
        "task_output": task and task.output,
        "streaming": signature.streaming or (generates and signature.streams_on_request),
        "tritonclient_streams": stream_form == "triton",
        "sequences": settings.sequences,
        "is_function": signature.is_function,
        "takes_table": signature.takes_table,
        "reads_predictions": model.description.reads_predictions,
        "max_batch_size": settings.max_batch_size if settings.merge_requests else 0,
        "inputs": [_input(spec, task) for spec in signature.inputs],
        "outputs": [_spec(spec) for spec in signature.outputs],
        "parameters": [{"name": name, **schema} for name, schema in signature.parameters.items()],
        "notes": model.notes,
        "settings": [
            {"key": key, "value": json.dumps(value), "is_default": value == defaults[key]}
            for key, value in asdict(settings).items()
        ],
        "sample": _sample(model, generates),
    }


def _spec(spec: TensorSpec) -> dict[str, Any]:
    return asdict(spec) | {"datatype": spec.datatype.value}


def _input(spec: TensorSpec, task: Task | None) -> dict[str, Any]:
    is_media = bool(task and spec.name in task.inputs and spec.name in ("image", "audio"))
    is_file = is_media or spec.schema.get("x-kind") in ("image", "file")
    # A model that generates takes its prompt by any one of several inputs.
    optional = spec.optional or bool(task and task.name == "generate" and not spec.schema)
    return _spec(spec) | {
        "optional": optional,
        "is_file": is_file,
        "is_json": is_typed_as_json(spec),
    }


def _sample(model: ServedModel, generates: bool) -> list[dict[str, Any]]:
    """First values for every input. Those that are not `included` start left out."""
    signature, files = model.signature, sample_files(model)
    given = {entry["name"]: entry for entry in sample_inputs(model)}
    if generates and given.keys() == {"input"} and "text_input" in signature.inputs_by_name:
        given = {"text_input": given["input"] | {"name": "text_input"}}  # Only this one streams.
    entries = {spec.name: first_value(spec) for spec in signature.inputs}
    if model.description.example:
        entries |= given
    included = {s.name for s in signature.inputs if s.schema.get("default") is not None}
    if model.description.example or not signature.is_function:
        included |= given.keys()
    included |= {spec.name for spec in signature.inputs if not spec.optional and spec.schema}
    return [
        _as_texts(entry, files.get(name, [])) | {"included": name in included}
        for name, entry in entries.items()
    ]


def _as_texts(entry: dict[str, Any], files: list[bytes]) -> dict[str, Any]:
    """Values go as text, since JavaScript would round the integers. A long sample is one value."""
    count = math.prod(entry["shape"])
    data = [""] if files else entry["data"][: count if count <= _MOST_SAMPLE_VALUES else 1]
    if entry["datatype"] == "BYTES":
        data = [each or "" for each in data]
    texts = [each if type(each) is str else json.dumps(each).removesuffix(".0") for each in data]
    fits = sum(map(len, files)) <= _MOST_SAMPLE_BYTES
    return entry | {"data": texts, "files": [base64.b64encode(f).decode() for f in files if fits]}
