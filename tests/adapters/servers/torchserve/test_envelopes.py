"""A handler behind `service_envelope` answers as it does behind TorchServe's own classes."""

import copy
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from ts.torch_handler.request_envelope.json import JSONEnvelope
from ts.torch_handler.request_envelope.kserve import KServeEnvelope
from ts.torch_handler.request_envelope.kservev2 import KServev2Envelope

from harness import run, serve, tensor
from kserve_v2 import LoadError, ServingError
from kserve_v2_adapters.servers.torchserve.envelopes import enveloped
from kserve_v2_adapters.servers.torchserve.properties import read_properties

JSON = {"Content-Type": "application/json"}
HANDLER = """
def handle(data, context):
    if data and isinstance(data[0], dict) and "datatype" in data[0]:
        return [each["data"] * 2 for each in data]
    return data and [repr(each) for each in data]
"""
PROPERTIES = {
    "json": "service_envelope=json",
    "kserve": "service_envelope = kserve",
    "kservev2": "enable_envvars_config=true\nservice_envelope=json",
    "body": "service_envelope: body\ndecode_input_request=false",
}
INSTANCES = {"instances": [{"data": {"b64": "AP8="}, "n": None}, {"data": [1, 2.5, "é"]}]}


def pack(store, name, properties):
    store.mkdir(parents=True)
    (store / "config.properties").write_text(properties)
    about = {"modelName": name, "modelVersion": "1.0", "handler": "serve.py"}
    with zipfile.ZipFile(store / "packed.mar", "w") as file:
        file.writestr("MAR-INF/MANIFEST.json", json.dumps({"model": about}))
        file.writestr("serve.py", HANDLER)
    return store / "packed.mar"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("envelopes")
    for name, properties in PROPERTIES.items():
        pack(root / name, name, properties)
    with serve(root, env={"TS_SERVICE_ENVELOPE": "kservev2"}) as running:
        yield running


def on_torchserve(envelope, name, body):
    exec(HANDLER, names := {})
    context = SimpleNamespace(
        get_request_header=lambda *_: None,
        manifest={"model": {"modelName": name, "modelVersion": "1.0"}},
    )
    (reply,) = envelope(names["handle"]).handle([{"body": copy.deepcopy(body)}], context)
    return json.loads(reply if isinstance(reply, str) else json.dumps(reply))


@pytest.mark.parametrize("path", ["/v1/models/%s:predict", "/predictions/%s"])
@pytest.mark.parametrize("headers", [JSON, {"Content-Type": "application/x-www-form-urlencoded"}])
@pytest.mark.parametrize("name, envelope", [("json", JSONEnvelope), ("kserve", KServeEnvelope)])
def test_the_handler_gets_the_instances(server, name, envelope, headers, path):
    reply = server.request("POST", path % name, INSTANCES, headers)
    assert reply.json == on_torchserve(envelope, name, INSTANCES)
    assert reply.headers["content-type"] == "application/json"


def test_a_cloud_event_holds_the_instances(server):
    event = {"specversion": "1.0", "id": "1", "source": "s", "type": "t", "data": INSTANCES}
    headers = {"Content-Type": "application/cloudevents+json"}
    reply = server.request("POST", "/v1/models/kserve:predict", event, headers)
    assert reply.json["data"] == on_torchserve(KServeEnvelope, "kserve", INSTANCES)


@pytest.mark.parametrize("path", ["/v2/models/kservev2/infer", "/predictions/kservev2"])
def test_v2_outputs_are_flat_and_named_after_the_inputs(server, path):
    words = tensor("words", "BYTES", ["héllo"], [-1])
    for inputs in ([words], [tensor("x", "FP32", [1, 2, 3, 4.5], [2, 2]), words]):
        body = {"id": "order-7", "inputs": inputs}
        wanted = on_torchserve(KServev2Envelope, "kservev2", body)
        assert server.request("POST", path, body, JSON).json == wanted


def test_grpc_goes_through_the_v2_envelope_too(server):
    got = server.infer("kservev2", {"t": np.array([b"ab"], object), "n": np.array([[1, 2]])})
    assert (got["t"].tolist(), got["n"].tolist()) == ([b"abab"], [1, 2, 1, 2])


def test_the_body_envelope_gives_the_bare_body_which_need_not_be_decoded(server):
    assert server.request("POST", "/predictions/body", "[1]", JSON).body == b"bytearray(b'[1]')"


@pytest.mark.parametrize(
    "path, body, words",
    [
        ("/v1/models/kserve:predict", {"inputs": [1]}, 'list as "instances"'),
        ("/v1/models/json:predict", "{", "not valid JSON"),
        ("/v1/models/json:predict", {"instances": [{"b64": "A"}]}, "does not fit the json"),
        ("/v2/models/kservev2/infer", {"inputs": [tensor("t", "BYTES", ["a", "b"])]}, "one elem"),
    ],
)
def test_a_body_that_does_not_fit_is_the_callers_fault(server, path, body, words):
    reply = server.request("POST", path, body, JSON)
    assert (reply.status, words in reply.error) == (400, True), reply.body


def test_callers_who_share_a_json_envelope_never_get_one_anothers_rows():
    handle = enveloped("json", lambda data, context: [each for each in data if each])

    def call(*callers):
        return handle([{"body": {"instances": rows}} for rows in callers], SimpleNamespace())

    assert call([1, 2], [3]) == [{"predictions": [1, 2]}, {"predictions": [3]}]
    with pytest.raises(ServingError, match="2 results for 3 entries"):
        call([1, 0], [3])


def test_an_unknown_envelope_is_refused(tmp_path):
    with pytest.raises(LoadError, match="service_envelope is 'seldon'; use one of body"):
        read_properties(pack(tmp_path / "store", "m", "service_envelope=seldon"), "m", "1.0")


def test_check_fails_on_a_setting_that_would_change_an_answer(tmp_path):
    result = run("check", pack(tmp_path / "store", "m", "load_models=a.mar, shop=packed.mar"))
    assert result.returncode == 1
    assert "names this archive 'shop'" in result.stdout
    assert "1 served, 0 cannot run, 1 would answer differently" in result.stdout
