"""What the console is told about the server and its models."""

import json
import math
from dataclasses import asdict
from time import monotonic
from typing import Any

from kserve_v2.api.settings import Settings
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.console.sample_inputs import filler_for, sample_inputs
from kserve_v2.protocol.specs import TensorSpec

_MOST_SAMPLE_VALUES = 4096


def server_view(service: Service) -> dict[str, Any]:
    """The page asks for this each second, and draws the differences between the totals."""
    serving = {(model.name, model.version): _serving(model) for model in service.catalog}
    metadata = service.server_metadata()
    return {
        "name": metadata["name"],
        "version": metadata["version"],
        "grpc_port": service.grpc_port,
        "grpc_tls": bool(service.options.tls_cert),
        "needs_key": bool(service.options.api_key),
        "seconds": monotonic(),
        "models": [
            {"version": "", **entry, **serving.get((entry["name"], entry.get("version", "")), {})}
            for entry in service.catalog.index()
        ],
    }


def model_view(model: ServedModel, options: Options) -> dict[str, Any]:
    signature, settings = model.signature, model.description.settings
    sample = sample_inputs(model)
    named = {entry["name"] for entry in sample}
    others = [filler_for(spec) for spec in signature.inputs if spec.name not in named]
    own_form = "mlserver" if model.dialect.bare_stream_replies else "triton"
    stream_form = own_form if options.grpc_stream_form == "auto" else options.grpc_stream_form
    defaults = asdict(Settings())
    return {
        "name": model.name,
        "version": model.version,
        "streaming": signature.streaming,
        "tritonclient_streams": stream_form == "triton",
        "sequences": settings.sequences,
        "max_batch_size": settings.max_batch_size if settings.merge_requests else 0,
        "inputs": [_spec(spec) for spec in signature.inputs],
        "outputs": [_spec(spec) for spec in signature.outputs],
        "parameters": [  # Defaults go as text, since JavaScript would round the integers.
            [
                name,
                each["type"],
                json.dumps(each["default"], ensure_ascii=False) if "default" in each else "",
            ]
            for name, each in signature.parameters.items()
        ],
        "notes": model.notes,
        "settings": [
            {"key": key, "value": json.dumps(value), "is_default": value == defaults[key]}
            for key, value in asdict(settings).items()
        ],
        "sample": [_field(each, True) for each in sample] + [_field(e, False) for e in others],
    }


def _serving(model: ServedModel) -> dict[str, Any]:
    stats, answered = model.stats, model.stats.answered
    return {
        "platform": model.signature.platform,
        "copy": str(id(model)),  # It changes on a reload, when the specs may too.
        "waiting": model.scheduler.waiting,
        "totals": {
            "answered": answered.count,
            "failed": stats.failures.total(),
            "seconds": answered.seconds,
            "queue_seconds": stats.queue_seconds,
            "batches": sum(calls.count for calls in stats.batches.values()),
            "batch_rows": sum(rows * calls.count for rows, calls in stats.batches.items()),
        },
    }


def _spec(spec: TensorSpec) -> dict[str, Any]:
    return asdict(spec) | {"datatype": spec.datatype.value}


def _field(entry: dict[str, Any], included: bool) -> dict[str, Any]:
    """Values go as text, since JavaScript would round the integers. A long sample is one value."""
    count = math.prod(entry["shape"])
    data = entry["data"][: count if count <= _MOST_SAMPLE_VALUES else 1]
    texts = data if entry["datatype"] == "BYTES" else list(map(json.dumps, data))
    return entry | {"data": texts, "included": included}
