"""What the console is told about one model."""

import base64
import json
import math
from dataclasses import asdict
from typing import Any

from kserve_v2.api.settings import Settings
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.console.sample_inputs import filler_for, sample_files, sample_inputs
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.protocol.tasks import task_of

_MOST_SAMPLE_VALUES = 4096
_MOST_SAMPLE_BYTES = 4 << 20
_MEDIA_INPUTS = ("image", "audio")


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
    media = [name for name in task.inputs if name in _MEDIA_INPUTS] if task else []
    defaults = asdict(Settings())
    return {
        "name": model.name,
        # The page's calls name a version only where there is a choice.
        "version": model.version if len(service.catalog.serving[model.name]) > 1 else "",
        "task": task and task.name,
        "streaming": signature.streaming or (generates and signature.streams_on_request),
        "tritonclient_streams": stream_form == "triton",
        "sequences": settings.sequences,
        "takes_table": signature.takes_table,
        "reads_predictions": model.description.reads_predictions,
        "max_batch_size": settings.max_batch_size if settings.merge_requests else 0,
        "inputs": [_spec(spec) | {"is_file": spec.name in media} for spec in signature.inputs],
        "outputs": [_spec(spec) for spec in signature.outputs],
        "parameters": [{"name": name, **schema} for name, schema in signature.parameters.items()],
        "notes": model.notes,
        "settings": [
            {"key": key, "value": json.dumps(value), "is_default": value == defaults[key]}
            for key, value in asdict(settings).items()
        ],
        "sample": _sample(model),
    }


def _spec(spec: TensorSpec) -> dict[str, Any]:
    return asdict(spec) | {"datatype": spec.datatype.value}


def _sample(model: ServedModel) -> list[dict[str, Any]]:
    """First values for every input. Those that are not `included` start left out."""
    sample, files = sample_inputs(model), sample_files(model)
    named = {entry["name"] for entry in sample}
    others = [filler_for(spec) for spec in model.signature.inputs if spec.name not in named]
    return [
        _as_texts(entry, files.get(entry["name"], [])) | {"included": entry["name"] in named}
        for entry in sample + others
    ]


def _as_texts(entry: dict[str, Any], files: list[bytes]) -> dict[str, Any]:
    """Values go as text, since JavaScript would round the integers. A long sample is one value."""
    count = math.prod(entry["shape"])
    data = [""] if files else entry["data"][: count if count <= _MOST_SAMPLE_VALUES else 1]
    if entry["datatype"] == "BYTES":
        texts = [each or "" for each in data]
    else:
        texts = [json.dumps(each).removesuffix(".0") for each in data]
    fits = sum(map(len, files)) <= _MOST_SAMPLE_BYTES
    return entry | {"data": texts, "files": [base64.b64encode(f).decode() for f in files if fits]}
