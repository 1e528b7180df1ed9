"""docs/reference/protocol.md says what the code does."""

import json
import re

from harness import ROOT
from kserve_v2.engine.options import DEFAULT_MAX_REQUEST_BYTES, Options
from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.json_text import MAX_CONTAINERS, MAX_VALUES
from kserve_v2.front.grpc.connection import MAX_CALLS_A_CONNECTION
from kserve_v2.front.grpc.methods import create_methods
from kserve_v2.front.grpc.stream_bounds import MAX_OPEN_BYTES, MAX_OPEN_REQUESTS
from kserve_v2.front.http.connection import MAX_HEAD_BYTES, MIN_BYTES_A_SECOND
from kserve_v2.protocol.datatypes import Datatype
from kserve_v2.protocol.errors import GRPC_CODE_BY_STATUS
from kserve_v2.protocol.protobuf import INFERENCE
from kserve_v2.protocol.tensors import MAX_BYTES_ELEMENTS, MAX_EMPTY_EXTENT, MAX_RANK, MAX_TENSORS

PAGE = (ROOT / "docs/reference/protocol.md").read_text()


def table(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\|(.*)\|$", section, re.M)[2:]
    return [[cell.strip(" `") for cell in row.split("|")] for row in rows]


def test_the_datatypes():
    assert table("Datatypes") == [
        [each.value, each.dtype.name, each.grpc_field or "raw only"] for each in Datatype
    ]


def test_the_errors():
    assert {int(status): code for status, code, _ in table("Errors")} == GRPC_CODE_BY_STATUS


def test_the_limits():
    numbers = [re.search(r"\d[\d,]*", limit)[0].replace(",", "") for _, limit in table("Limits")]
    assert list(map(int, numbers)) == [
        DEFAULT_MAX_REQUEST_BYTES >> 20,
        MAX_HEAD_BYTES >> 10,
        MAX_VALUES,
        MAX_CONTAINERS,
        MAX_RANK,
        MAX_EMPTY_EXTENT,
        MAX_TENSORS,
        MAX_BYTES_ELEMENTS,
        MIN_BYTES_A_SECOND,
        MAX_CALLS_A_CONNECTION,
        MAX_OPEN_REQUESTS,
        MAX_OPEN_BYTES >> 20,
    ]


def test_the_calls(server):
    assert {route for route, _, _ in table("Calls") if route} == {
        f"{method.upper()} {re.sub('/v2/models/{name}(/versions/{version})?', 'M', path)}"
        for own, operations in server.get("/openapi.json").json["paths"].items()
        # The scorer has paths that list its parameters.
        for path in [own.replace("scorer", "{name}").removeprefix("/openai")]
        for method in operations
    }
    methods = create_methods(Service(Options()))
    assert {f"/{INFERENCE}/{name}" for _, name, _ in table("Calls") if name} == {
        path
        for path in [*methods.unary, *methods.streaming]
        if INFERENCE in path and not re.search("/(Cuda|Trace)", path)
    }


def test_the_metrics(server):
    page = server.request("GET", "/metrics", port=server.metrics_port).body.decode()
    assert {name for name, _ in table("Metrics")} == set(re.findall(r"^# TYPE (\w+)", page, re.M))


def test_the_example(server):
    request, reply = re.findall(r"```json\n(.*?)```", PAGE, re.S)
    assert server.request("POST", "/v2/models/add/infer", request).json == json.loads(reply)
