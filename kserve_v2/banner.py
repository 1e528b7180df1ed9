"""What the server prints as it starts."""

import math
import shlex
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson

from kserve_v2.ports import address
from kserve_v2.protocol.datatypes import BY_DTYPE
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.repository.catalog import Catalog
from kserve_v2.repository.served import ServedModel

_FILLER = {"bool": True, "integer": 1, "float": 0.5, "bytes": "hello"}
_MOST_VALUES_SHOWN = 200


def addresses(host: str, http_port: int, grpc_port: int, metrics_port: int | None) -> str:
    lines = [
        f"  REST     http://{address(host, http_port)}  (OpenAPI at /openapi.json)",
        f"  gRPC     {address(host, grpc_port)}",
    ]
    if metrics_port is not None:
        lines.append(f"  Metrics  http://{address(host, metrics_port)}/metrics")
    return "\n".join(lines)


def models(catalog: Catalog) -> str:
    lines = []
    for model in catalog:
        signature, limit = model.description.signature, model.description.settings.max_batch_size
        manner = f"batches of up to {limit} rows" if limit else "not batched"
        manner = "streaming" if signature.streaming else manner
        lines.append(f"  {model.name} (version {model.version}, {signature.platform}, {manner})")
        lines += [f"    in   {_spec(spec)}" for spec in signature.inputs]
        lines += [f"    out  {_spec(spec)}" for spec in signature.outputs]
    return "\n".join(lines)


def _spec(spec: TensorSpec) -> str:
    note = "  optional" if spec.optional else "" if spec.default else "  when named"
    return f"{spec.name}  {spec.datatype} {list(spec.shape)}{note}"


def first_call(catalog: Catalog, host: str, http_port: int) -> str:
    """A shell command for a model that says what it takes; one with an example, if any has."""
    reachable = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{address(reachable, http_port)}/v2/models"
    latest = [catalog.find(name, "") for name in catalog.names()]
    samples = {m: s for m in latest if not m.description.signature.streaming and (s := _sample(m))}
    if not samples:
        return f"curl {shlex.quote(url)}"
    model = min(samples, key=lambda m: (_is_long(samples[m]), not m.description.example))
    url = shlex.quote(f"{url}/{quote(model.name, safe='')}/infer")
    inputs = samples[model]
    if not _is_long(inputs):
        body = orjson.dumps({"inputs": [_filled(each) for each in inputs]}).decode()
        return f"curl {url} -d {shlex.quote(body)}"
    short = orjson.dumps([{**each, "data": each["data"][:1]} for each in inputs]).decode()
    script = (
        "import json, math, sys; print(json.dumps({'inputs': [dict(t, data=t['data'] * "
        "math.prod(t['shape'])) for t in json.loads(sys.argv[1])]}))"
    )
    return f'python3 -c "{script}" {shlex.quote(short)} | curl {url} -d @-'


def _sample(model: ServedModel) -> list[dict[str, Any]]:
    """Inputs whose data is whole, or is one value to repeat."""
    if example := model.description.example:
        return [
            _entry(name, BY_DTYPE[array.dtype], array.shape, _values(array))
            for name, array in example.items()
        ]
    specs = model.description.signature.inputs
    needed = [spec for spec in specs if not spec.optional] or specs[:1]
    return [
        _entry(spec.name, spec.datatype, tuple(map(abs, spec.shape)), [_FILLER[spec.datatype.kind]])
        for spec in needed
    ]


def _values(array: Any) -> list[Any]:
    kind = BY_DTYPE[array.dtype].kind
    if kind == "bytes":
        return [element.decode(errors="replace") for element in array.flat]
    if kind == "float":
        return [float(str(value)) for value in array.astype(np.result_type("f4", array)).flat]
    return list(array.ravel().tolist())


def _entry(name: str, datatype: str, shape: tuple[int, ...], data: list[Any]) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def _is_long(inputs: list[dict[str, Any]]) -> bool:
    return bool(sum(math.prod(each["shape"]) for each in inputs) > _MOST_VALUES_SHOWN)


def _filled(entry: dict[str, Any]) -> dict[str, Any]:
    count = math.prod(entry["shape"])
    return {**entry, "data": (entry["data"] * count)[:count]}
