"""What a model can do through `self.server`, and its other hooks."""

import pytest

from harness import run, serve, tensor, write_model

MODELS = {
    "count": """
        class Count(Model):
            def predict(self, inputs, context):
                for number in range(inputs["n"][0]):
                    yield {"i": [number]}
    """,
    "echo": """
        class Echo(Model):
            warm_up_calls = [[{"x": [1]}], [{"x": [2]}]]
            seen, well = 0, True

            async def report_ready(self):
                return self.well

            def predict(self, inputs, context):
                self.seen += 1
                self.well = context.parameters.get("well", True)
                if context.parameters.get("refuse"):
                    raise InvalidRequest("no", 429)
                return {**inputs, "seen": [self.seen]}
    """,
    "plain": """
        class Plain(Model):
            def predict(self, inputs, context):
                if target := context.parameters.get("stream"):
                    return {"y": [r.outputs["i"][0] for r in self.server.stream(target, inputs)]}
                options = {"parameters": {"refuse": context.parameters.get("refuse", False)}}
                return self.server.infer(context.parameters["to"], inputs, **options).outputs
    """,
    "awaiting": """
        import asyncio

        class Awaiting(Model):
            async def predict(self, inputs, context):
                calls = [self.server.infer_async("echo", {"x": [i]}) for i in range(20)]
                echoed = [reply.outputs["x"][0] for reply in await asyncio.gather(*calls)]
                counted = [r.outputs["i"][0] async for r in self.server.stream("count", inputs)]
                return {"y": echoed + counted}
    """,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("handle")
    for name, source in MODELS.items():
        write_model(root / name, source)
    with serve(root) as running:
        yield running


def test_warm_up_calls_run_before_the_first_request(server):
    assert server.post("echo").data["seen"] == [3]


def test_a_large_tensor_goes_there_and_back(server):
    x = tensor("x", "INT64", list(range(100_000)))
    assert server.post("plain", x, parameters={"to": "echo"}).data["x"] == x["data"]


def test_a_stream_longer_than_its_window_arrives_whole(server):
    n = tensor("n", "INT64", [50])
    assert server.post("plain", n, parameters={"stream": "count"}).data["y"] == list(range(50))
    assert server.post("awaiting", n).data["y"] == [*range(20), *range(50)]


@pytest.mark.parametrize(
    ("parameters", "status", "text"),
    [
        ({"to": "echo", "refuse": True}, 429, "no"),
        ({"to": "nobody"}, 404, "nobody"),
        ({"to": "count"}, 501, "streams"),
        ({"to": "plain"}, 500, "called itself"),
    ],
)
def test_a_failed_call_reaches_the_first_caller(server, parameters, status, text):
    reply = server.post("plain", parameters=parameters)
    assert (reply.status, text in reply.error) == (status, True)


def test_probes_ask_the_model(server):
    for well, status in ((False, 503), (True, 200)):
        server.post("echo", parameters={"well": well})
        assert server.get("/v2/models/echo/ready").status == status
        assert server.get("/v2/health/ready").status == status


def test_a_failed_warm_up_fails_the_load(tmp_path):
    source = MODELS["echo"].replace("self.seen += 1", "raise ValueError('cold')")
    result = run("check", write_model(tmp_path / "m", source))
    assert (result.returncode, "cold" in result.stdout) == (1, True)
