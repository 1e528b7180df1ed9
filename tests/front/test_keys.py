"""Only health probes are open, and a key goes nowhere but to the check."""

import json
import re
from itertools import product

import pytest

from harness import FREE_PORTS, launch, run, serve, write_model
from kserve_v2.engine.options import Options
from kserve_v2.engine.service import Service
from kserve_v2.front.console.routes import add_console
from kserve_v2.front.grpc.methods import create_methods
from kserve_v2.front.http.app import create_app
from operated import INFERENCE, ask, call, message, seen, write_witness

KEY, CONTROL = "sesame-for-callers", "sesame-for-operators"
BEARER = {"authorization": f"Bearer {KEY}"}
LOAD = "/v2/repository/models/witness/load"
OWN_ROUTES = {("GET", "/own"), ("POST", "/v2/health/own"), ("GET", "/own/ready")}
PROBES = {
    "/",
    "/ping",
    "/livez",
    "/healthz",
    "/readyz",
    "/v2/health/live",
    "/v2/health/ready",
    "/v2/models/witness/ready",
    "/v2/models/witness/versions/1/ready",
    "/v1/models/witness",
    "/v1/models/witness/versions/1",
}
STATIC = re.compile(r"/ui/?|/ui/static/[\w.-]+")
OPEN_METHODS = {
    *(INFERENCE + name for name in ("ServerLive", "ServerReady", "ModelReady")),
    *(f"/grpc.health.v1.Health/{name}" for name in ("Check", "Watch")),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_witness(root)
    write_witness(root, "threaded", 'isolation = "thread"')
    source = f"""
        class Routed(Model):
            http_routes = {sorted(OWN_ROUTES)}

            def execute(self, requests):
                for request in requests:
                    request.send({{"body": [b"mine"]}})
    """
    write_model(root / "routed", source)
    return root


@pytest.fixture(scope="module", params=["fast", "aio"])
def server(request, models):
    flags = ["--model-control-mode=explicit", "--load-model=*", "--log-level=debug"]
    env = {"KSERVE_V2_API_KEY": KEY, "KSERVE_V2_CONTROL_KEY": CONTROL}
    with serve(models, f"--grpc-engine={request.param}", *flags, env=env) as running:
        yield running


def every_route():
    service = Service(Options())
    add_console(app := create_app(service), service)
    routes = {
        (method, re.sub(r"{\w+(:\w+)?}", "witness", route.path.replace("{version}", "1")))
        for route in app.routes
        for method in getattr(route, "methods", None) or ["GET"]
    }
    assert {("POST", "/v2/models/witness/infer"), ("GET", "/ui/api/server")} < routes
    return routes | OWN_ROUTES


def open_routes(server, root=""):
    """Less the console's static page, which holds no data."""
    statuses = {each: server.request(each[0], root + each[1]).status for each in every_route()}
    return {
        (method, path)
        for (method, path), status in statuses.items()
        if status != 401 and not (method in ("GET", "HEAD") and STATIC.fullmatch(path))
    }


def open_methods(server):
    methods = create_methods(Service(Options()))
    paths = {*methods.unary, *methods.streaming, *methods.direct}
    assert INFERENCE + "ModelStreamInfer" in paths
    return {path for path in paths if call(server, path)[0] != "UNAUTHENTICATED"}


def test_only_probes_are_open(server):
    assert open_routes(server) == set(product(("GET", "HEAD"), PROBES))
    assert open_methods(server) == OPEN_METHODS
    assert server.request("GET", "/own", headers=BEARER).body == b"mine"


def test_the_metrics_port_is_open_and_has_nothing_else(server):
    statuses = {each: server.request(*each, port=server.metrics_port) for each in every_route()}
    found = {path for (_, path), reply in statuses.items() if reply.status == 200}
    assert found == {"/metrics", "/v2/health/live", "/v2/health/ready"}


@pytest.mark.parametrize(
    ("name", "value", "passes"),
    [
        ("authorization", f"Bearer {KEY}", True),
        ("authorization", f"bearer  {CONTROL}", True),
        ("x-api-key", KEY, True),
        ("authorization", f"Bearer {KEY[:-1]}", False),
        ("authorization", f"Basic {KEY}", False),
        ("authorization", "Bearer", False),
        ("x-api-key", KEY + "s", False),
        ("x-api-key", "", False),
    ],
)
def test_the_ways_to_send_a_key(server, name, value, passes):
    reply = ask(server, headers={name: value})
    assert reply.status == (200 if passes else 401)
    assert passes or reply.headers["www-authenticate"] == "Bearer"
    for method in ("ModelInfer", "ModelStreamInfer"):
        code, answer, _ = call(server, method, message(), [(name, value)])
        assert code == ("OK" if passes else "UNAUTHENTICATED")
        assert "sesame" not in repr((answer, reply))
    assert "sesame" not in server.log


def test_loading_needs_the_control_key(server):
    assert server.request("POST", LOAD, headers=BEARER).status == 403
    assert server.request("POST", LOAD.replace("/load", "/unload"), headers=BEARER).status == 403
    assert server.request("POST", LOAD, headers={"x-api-key": CONTROL}).status == 200
    methods = create_methods(Service(Options())).unary
    codes = {path: call(server, path, b"", BEARER.items())[0] for path in methods}
    denied = [path.split("/")[2] for path in methods if codes[path] == "PERMISSION_DENIED"]
    assert sorted(denied) == ["RepositoryModelLoad"] * 2 + ["RepositoryModelUnload"] * 2


@pytest.mark.parametrize("model", ["witness", "threaded"])
def test_a_model_sees_its_own_credentials_but_no_key(server, model):
    headers = {"x-api-key": KEY, "authorization": "Bearer for-the-model"}
    view = seen(ask(server, model=model, headers=headers))
    assert view["headers"]["authorization"] == "Bearer for-the-model"
    assert view["environment"].pop("PATH")
    assert "sesame" not in json.dumps(view)


def test_a_control_key_alone_guards_only_control(models):
    flags = [f"--control-key={CONTROL}", "--model-control-mode=explicit"]
    with serve(models, *flags) as server:
        assert server.request("POST", LOAD).status == 401
        assert server.request("POST", LOAD, headers={"x-api-key": CONTROL}).status == 200
        assert ask(server).status == 200


def test_tritonserver_takes_key_files(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "api").write_text(KEY + "\r\n")
    (tmp_path / "control").write_text(CONTROL + "\n")
    flags = ["--http-address=127.0.0.1", "--grpc-address=127.0.0.1", *FREE_PORTS]
    flags += [f"--model-repository={tmp_path}/models", f"--api-key-file={tmp_path}/api"]
    env = {"KSERVE_V2_CONTROL_KEY_FILE": str(tmp_path / "control")}
    with launch("tritonserver", *flags, env=env) as server:
        assert server.get("/v2").status == 401
        assert server.request("GET", "/v2", headers=BEARER).status == 200
        assert server.request("POST", LOAD, headers=BEARER).status == 403
        assert open_methods(server) == OPEN_METHODS


def test_mlserver_guards_every_route_under_a_root_path(tmp_path):
    settings = {"host": "127.0.0.1", "http_port": 0, "grpc_port": 0, "metrics_port": 0}
    settings |= {"root_path": "/team", "cors_settings": {"allow_origins": ["*"]}}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    env = {"KSERVE_V2_API_KEY": KEY}
    with launch("mlserver", "start", tmp_path, "--control-key", CONTROL, env=env) as server:
        for root in ("", "/team"):
            assert open_routes(server, root) == set(product(("GET", "HEAD"), PROBES))
            assert server.request("GET", root + "/v2", headers=BEARER).status == 200
            assert server.request("POST", root + LOAD, headers=BEARER).status == 403
        assert open_methods(server) == OPEN_METHODS


def test_the_container_takes_a_key(models):
    flags = ["--host=127.0.0.1", "--http_port=0", "--grpc_port=0", "--model_name=witness"]
    with launch("container", f"--model_dir={models}/witness", *flags, "--api-key", KEY) as server:
        assert ask(server).status == 401
        assert "sesame" not in json.dumps(seen(ask(server, headers=BEARER))) + server.log
        assert call(server, "ModelInfer", message())[0] == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["serve", "."], {"KSERVE_V2_API_KEY": ""}, "KSERVE_V2_API_KEY is empty"),
        (["serve", "."], {"KSERVE_V2_API_KEY_FILE": ""}, "KSERVE_V2_API_KEY_FILE is empty"),
        (["serve", ".", "--tls-client-ca="], {}, "is not a file's path"),
        (["serve", ".", "--api-key=sesame-é"], {}, "one line of ASCII"),
        (["serve", ".", "--api-key=sesame", "--api-key-file=key"], {}, "given twice"),
        (["serve", ".", "--api-key-file=no-such-file"], {}, "no-such-file: No such file"),
        (["container", "--api_key=sesame"], {}, "--api_key is spelled --api-key"),
    ],
)
def test_a_slip_in_the_settings_never_leaves_the_door_open(arguments, env, words):
    result = run(*arguments, env=env)
    assert result.returncode and words in result.stdout
    assert "sesame" not in result.stdout
