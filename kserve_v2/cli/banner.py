"""What the server prints as it starts."""

import math
import shlex
from typing import Any
from urllib.parse import quote

import orjson

from kserve_v2.cli.sample_arguments import as_curl_flags
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.catalog import UNLOADED, Catalog
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.front.console.sample_inputs import sample_files, sample_inputs
from kserve_v2.front.ports import address
from kserve_v2.protocol.specs import TensorSpec

_MOST_VALUES_SHOWN = 200
_LINES = {
    "http": "  REST     {scheme}://{}  (OpenAPI at /openapi.json)",
    "grpc": "  gRPC     {}",
    "metrics": "  Metrics  http://{}{path}",
    "endpoint": "  Endpoint {scheme}://{}",
}


def addresses(hosts: dict[str, str], ports: dict[str, int], options: Options) -> str:
    more = {"scheme": _scheme(options), "path": options.metrics_path}
    lines = [_LINES[d].format(address(hosts[d], ports[d]), **more) for d in ports]
    if options.ui and "http" in ports:
        lines.append(f"  Console  {_local_url(options, ports['http'])}/ui")
    return "\n".join(lines)


def _local_url(options: Options, http_port: int) -> str:
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
    return f"{_scheme(options)}://{address(host, http_port)}"


def _scheme(options: Options) -> str:
    return "https" if options.tls_cert and options.tls_for_http else "http"


def ready(catalog: Catalog, options: Options, http_port: int | None) -> str:
    lines = []
    for model in catalog:
        lines.append(f"  {summary(model)}")
        lines += [f"    as   {name}" for name in model.held]
        lines += [f"    in   {_spec(spec)}" for spec in model.signature.inputs]
        lines += [f"    out  {_spec(spec)}" for spec in model.signature.outputs]
    reasons = {name: each.reason for name, each in catalog.absent.items()}
    lines += [f"  {name} is not served: {why}" for name, why in reasons.items() if why != UNLOADED]
    if catalog.on_demand:
        lines.append(
            f"  Models that load on their first call: {list(reasons.values()).count(UNLOADED):,}"
        )
    call = f" Try:\n  {_first_call(catalog, options, http_port)}" if http_port else ""
    call += ' -H "Authorization: Bearer $KEY"' if call and options.api_key else ""
    return "\n".join([*map(printable, lines), f"Ready.{call}"])


def summary(model: ServedModel) -> str:
    signature, settings = model.signature, model.description.settings
    manner = f"batches of up to {settings.max_batch_size} rows"
    if signature.streaming:
        manner = "streaming"
    elif model.pool is None:
        manner = "each step batched by its own model"
    elif not settings.max_batch_size or not settings.merge_requests:
        manner = "not batched"
    facts = [model.version and f"version {model.version}", signature.platform, manner]
    return f"{model.name} ({', '.join(filter(None, facts))})"


def printable(line: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _spec(spec: TensorSpec) -> str:
    note = "  optional" if spec.optional else "" if spec.default else "  when named"
    return f"{spec.name}  {spec.datatype} {list(spec.shape)}{note}"


def _first_call(catalog: Catalog, options: Options, http_port: int) -> str:
    """A shell command for a model that says what it takes; one with an example, if any has."""
    url = f"{_local_url(options, http_port)}/v2/models"
    latest = [catalog.find(name, "") for name in catalog.names()]
    plain = [
        m for m in latest if not m.signature.streaming and not m.description.settings.sequences
    ]
    samples = {m: s for m in plain if (s := sample_inputs(m))}
    if not samples:
        return f"curl {shlex.quote(url)}"
    model = min(samples, key=lambda m: _effort(m, samples[m]))
    plain_url = f"{_local_url(options, http_port)}/predictions/{quote(model.name, safe='')}"
    if model.signature.is_function and not model.description.example:
        return shlex.join(["curl", plain_url, *as_curl_flags(model.signature.inputs)])
    if files := sample_files(model):
        fields = [
            f"{each['name']}=@FILE" if each["name"] in files else f"{each['name']}={value}"
            for each in samples[model]
            for value in each["data"]
        ]
        return shlex.join(["curl", plain_url, *(word for each in fields for word in ("-F", each))])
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


def _effort(model: ServedModel, inputs: list[dict[str, Any]]) -> tuple[bool, bool, int]:
    """The command that is easiest to read and run has the least."""
    is_awkward = _is_long(inputs) or bool(sample_files(model))
    return is_awkward, not model.description.example, sum(len(each["data"]) for each in inputs)


def _is_long(inputs: list[dict[str, Any]]) -> bool:
    return bool(sum(math.prod(each["shape"]) for each in inputs) > _MOST_VALUES_SHOWN)


def _filled(entry: dict[str, Any]) -> dict[str, Any]:
    count = math.prod(entry["shape"])
    return {**entry, "data": (entry["data"] * count)[:count]}
