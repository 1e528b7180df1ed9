"""Facts that running servers show: routes, gRPC methods, metrics, model.toml and the report."""

import json
import re

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from harness import ROOT, launch, run, serve, tensor, write_model
from public_surface import pinned

MODEL = """
    class Echo(Model):
        inputs = [TensorSpec("x", "FP32", [-1])]
        outputs = [TensorSpec("y", "FP32", [-1])]

        def predict(self, inputs, context):
            return {"y": inputs["x"]}
"""
MLSERVER_MODEL = """
from mlserver import MLModel
from mlserver.types import InferenceResponse

class Empty(MLModel):
    async def predict(self, payload):
        return InferenceResponse(model_name=self.name, outputs=[])
"""
THREAD = 'isolation = "thread"\n'
SAMPLE_VALUES = ("1", "false", '"x"', "[]", "{}")
X = tensor("x", "FP32", [1.0])


def facts(folder):
    models = folder / "models"
    write_model(models / "echo", MODEL, THREAD + "max_batch_size = 4\nresponse_cache = true")
    write_model(models / "broken", MODEL.replace('inputs["x"]', "1 / 0"), THREAD)
    pinned_settings = pinned("model.toml ")
    new_keys = _documented_keys() - {line.split()[0] for line in pinned_settings}
    trials = [f"{key} = {value}" for key in sorted(new_keys) for value in SAMPLE_VALUES]
    settings = ["no_such_key = 1", *pinned_settings, *trials]
    for number, line in enumerate(settings):
        toml = line if line.startswith("isolation ") else THREAD + line
        # Some keys are valid only beside these.
        for other in ("max_batch_size = 4", "priority_levels = 2"):
            toml += "" if line.split()[0] == other.split()[0] else "\n" + other
        write_model(models / f"setting{number}", MODEL, toml)

    with serve(models, "--exit-on-error=false", "--strict-readiness=false") as server:
        loaded = [
            line
            for number, line in enumerate(settings)
            if server.get(f"/v2/models/setting{number}/ready").status == 200
        ]
        assert settings[0] not in loaded, "model.toml took an unknown key"
        yield from (f"model.toml {line}" for line in loaded if line in pinned_settings)
        for key in new_keys:
            examples = [line for line in loaded if line.split()[0] == key]
            assert examples, f"add a line 'model.toml {key} = VALUE' to facts.txt by hand"
            yield f"model.toml {examples[0]}"
        assert server.post("echo", X).data == {"y": [1.0]}
        yield from (f"metric {each}" for each in _metrics(server))
        yield from _report(server, folder / "report.json")
        yield from _routes(server)
        yield from _grpc_methods(server)


def mlserver_facts(folder):
    """The metrics that only this command adds."""
    (folder / "empty").mkdir(parents=True)
    (folder / "empty/runtime.py").write_text(MLSERVER_MODEL)
    model = {"implementation": "runtime.Empty", "max_batch_size": 2, "max_batch_time": 0.001}
    (folder / "empty/model-settings.json").write_text(json.dumps({"name": "empty", **model}))
    ports = {"host": "127.0.0.1", "http_port": 0, "grpc_port": 0, "metrics_port": 0}
    (folder / "settings.json").write_text(json.dumps(ports))
    with launch("mlserver", "start", folder) as server:
        assert server.post("empty", X).status == 200
        with grpc.insecure_channel(server.grpc) as channel:
            channel.unary_unary("/inference.GRPCInferenceService/ServerLive")(b"", timeout=60)
        for each in _metrics(server):
            if not each.startswith(("kserve_v2_", "nv_")):
                yield f"metric under mlserver: {each}"


def _documented_keys():
    """The first column of the manual's table of model.toml."""
    manual = "\n\n".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    tables = (set(re.findall(r"(?m)^\| `(\w+)` \|", block)) for block in manual.split("\n\n"))
    return set().union(*(keys for keys in tables if {"max_queue_size", "isolation"} <= keys))


def _metrics(server):
    page = server.request("GET", "/metrics", port=server.metrics_port).body.decode()
    for name, kind in re.findall(r"(?m)^# TYPE (\S+) (\S+)", page):
        samples = "".join(re.findall(rf"(?m)^{name}(?:_count)?{{(.*)}} ", page))
        labels = sorted(set(re.findall(r'(\w+)="[^"]*"', samples)))
        yield f"{name} {kind} {{{', '.join(labels)}}}"


def _routes(server):
    paths = server.get("/openapi.json").json["paths"]
    listed = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    yield from (f"openapi {route}" for route in listed)
    # Routes that OpenAPI leaves out cannot be listed, so the pinned ones are called.
    for route in listed.union(pinned("route ")):
        if _answers(server, route, server.http_port):
            yield f"route {route}"
    for route in pinned("metrics-port route "):
        if _answers(server, route, server.metrics_port):
            yield f"metrics-port route {route}"
    assert not _answers(server, "GET /v2/models/{name}/no-such-route", server.http_port)
    assert not _answers(server, "DELETE /v2", server.http_port)


def _answers(server, route, port):
    """A route may answer 404 itself, but not in the words used for an unknown path."""
    method, template = route.split()
    path = re.sub(r"{\w+}", lambda name: "1" if "version" in name[0] else "echo", template)
    body = {} if method == "POST" else None
    reply = server.request(method, path, body, port=port)
    if reply.status != 404:
        return reply.status != 405
    unknown = "/no/such/route"
    usual = server.request(method, unknown, body, port=port).body
    return reply.body != usual.replace(unknown.encode(), path.encode())


def _grpc_methods(server):
    with grpc.insecure_channel(server.grpc) as channel:

        def reflect(**question):
            stub = reflection_pb2_grpc.ServerReflectionStub(channel)
            request = reflection_pb2.ServerReflectionRequest(**question)
            return next(stub.ServerReflectionInfo(iter([request]), timeout=60))

        paths = set(pinned("grpc method "))
        for service in reflect(list_services="").list_services_response.service:
            files = reflect(file_containing_symbol=service.name).file_descriptor_response
            for file in map(FileDescriptorProto.FromString, files.file_descriptor_proto):
                for each in file.service:
                    if f"{file.package}.{each.name}" != service.name:
                        continue
                    for method in each.method:
                        paths.add(path := f"/{service.name}/{method.name}")
                        takes = "stream " * method.client_streaming + method.input_type[1:]
                        gives = "stream " * method.server_streaming + method.output_type[1:]
                        yield f"grpc reflection {path}({takes}) returns {gives}"

        def failure(path):
            call = channel.unary_stream(path)(b"", timeout=60)
            try:
                next(call, None)
            except grpc.RpcError as error:
                return error.code(), error.details().replace(path, "")
            finally:
                call.cancel()

        unknown = failure("/inference.GRPCInferenceService/NoSuchMethod")
        assert unknown[0] == grpc.StatusCode.UNIMPLEMENTED
        yield from (f"grpc method {path}" for path in paths if failure(path) != unknown)


def _report(server, file):
    """The broken model makes checks fail and skip, so that the optional keys show."""
    chosen = [
        "--model=broken",
        "--model=echo",
        "--check=valid_request_succeeds",
        "--check=uint8_limits",
    ]
    sample = file.with_name("sample.json")
    sample.write_text(json.dumps({"inputs": [X]}))
    chosen += [f"--sample=broken={sample}", f"--json={file}"]
    done = run("conformance", f"--http={server.http}", *chosen)
    assert file.exists(), done.stdout
    yield from (f"conformance report {key}" for key in _keys(json.loads(file.read_text())))


def _keys(document, prefix=""):
    if isinstance(document, list):
        for each in document:
            yield from _keys(each, prefix.removesuffix(".") + "[].")
    elif isinstance(document, dict):
        for key, value in document.items():
            yield prefix + key
            yield from _keys(value, f"{prefix}{key}.")
