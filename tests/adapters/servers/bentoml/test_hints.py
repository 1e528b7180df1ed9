import base64
import http.client
import io
import json
import re
import textwrap

import httpx
import numpy as np
import pytest
from PIL import Image

from harness import serve, tensor, wait_for
from kserve_v2_adapters.common.hints import batches

SERVICES = {
    "picture": """
        from PIL.Image import Image

        @bentoml.service(path_prefix="/studio")
        class Picture:
            def __is_alive__(self):
                return False

            @bentoml.api
            def shrink(self, photo: Image, factor: int = 2) -> Image:
                return photo.reduce(factor)
    """,
    "table": """
        import pandas as pd

        @bentoml.service
        class Table:
            @bentoml.api(batchable=True)
            def total(self, rows: pd.DataFrame) -> pd.DataFrame:
                return pd.DataFrame({"name": rows["name"], "total": rows["price"] * 2})
    """,
    "columns": """
        import torch

        @bentoml.service
        class Columns:
            @bentoml.api(batchable=True, batch_dim=(1, 0))
            def total(self, x: torch.Tensor) -> torch.Tensor:
                return x.sum(dim=0)
    """,
    "loose": """
        import os

        AT_IMPORT = os.environ.get("MOOD")

        @bentoml.service(envs=[{"name": "MOOD", "value": "calm"}, {"name": "N", "value": str(1)}])
        class Loose:
            closed = 0

            @bentoml.api
            def forever(self):
                try:
                    while True:
                        yield "more"
                finally:
                    self.closed += 1

            @bentoml.api(route="/")
            def echo(self, x, ctx):
                if x == "teapot":
                    ctx.response.status_code = 418
                if x == "envs":
                    return [AT_IMPORT, os.environ["N"]]
                return self.closed if x == "closed" else x

        Loose.add_asgi_middleware(object)
    """,
}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for name, source in SERVICES.items():
        (repository / name).mkdir()
        (repository / name / "service.py").write_text("import bentoml\n" + textwrap.dedent(source))
    with serve(repository) as running:
        yield running


def png(width, height):
    Image.new("RGB", (width, height), "red").save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_images_come_and_go_as_files(server):
    (output,) = server.infer("picture", {"photo": np.array([png(8, 4)], object)})["output"]
    assert Image.open(io.BytesIO(output)).size == (4, 2)


def test_a_form_fills_a_file_and_a_number(server):
    def post(photo):
        url = f"http://{server.http}/predictions/picture"
        return httpx.post(url, files={"photo": photo}, data={"factor": 4}, trust_env=False)

    output = base64.b64decode(post(png(8, 4)).json()["output"][0]["b64"])
    assert Image.open(io.BytesIO(output)).size == (2, 1)
    refused = post(png(8, 4)[:50])
    assert (refused.status_code, "not a readable image" in refused.text) == (400, True)


def test_a_dataframe_is_records_or_columns(server):
    records = [{"name": "a", "price": 1.5}, {"name": "b", "price": 2.0}]
    columns = {"name": ["a", "b"], "price": [1.5, 2.0]}
    expected = {"name": ["a", "b"], "total": [3.0, 4.0]}
    for body in (records, columns, {"rows": records}, {"rows": columns}):
        assert server.request("POST", "/predictions/table", body, JSON).json == expected
    csv = "name;price\na;1,5\nb;2,0\n"
    reply = server.request("POST", "/predictions/table", csv, {"Content-Type": "text/csv"})
    assert reply.json == expected
    assert server.post("table", tensor("rows", "BYTES", [json.dumps(records)])).data == expected


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_a_bare_tensor_takes_any_datatype_and_batches_on_its_own_axis(server, dtype):
    x = np.arange(6, dtype=dtype).reshape(2, 3)
    assert server.infer("columns", {"x": x})["output"].tolist() == [3, 5, 7]


def test_callers_are_joined_and_cut_along_the_batch_axis():
    values = [np.ones((2, 3)), np.ones((5, 1)), np.zeros((2, 1)), np.ones((2, 1))]
    assert batches.groups(values, axis=1, limit=4) == [[0, 2], [1], [3]]
    parts = batches.cut(batches.join([values[0], values[2]], 1), [3, 1], 1)
    assert [part.tolist() for part in parts] == [values[0].tolist(), values[2].tolist()]


def echo(server, value):
    return server.request("POST", "/predictions/loose.echo", {"x": value}, JSON)


@pytest.mark.parametrize(
    ("value", "output"),
    [
        ("123", ["123"]),
        (1.5, [1.5]),
        ([[1, 2]], [[1, 2]]),
        ([[1], [2, 3]], ["[1]", "[2,3]"]),
        ({"a": 1}, ['{"a":1}']),
    ],
)
def test_with_no_hint_the_value_decides(server, value, output):
    assert echo(server, value).json == {"output": output}


def test_a_status_set_on_the_context_is_an_error(server):
    reply = echo(server, "teapot")
    assert (reply.status, reply.error) == (418, "teapot")


def test_a_generator_is_closed_when_its_reader_leaves(server):
    connection = http.client.HTTPConnection(server.http, timeout=60)
    connection.request("POST", "/v2/models/loose.forever/generate_stream", "{}")
    with connection.getresponse() as reply:
        assert b"more" in reply.readline()
        assert echo(server, "closed").json == {"output": [0]}
    connection.close()
    wait_for(lambda: echo(server, "closed").json == {"output": [1]}, "the generator to close")


def test_own_routes_keep_their_prefix_and_their_files(server):
    url = f"http://{server.http}/studio/shrink"
    reply = httpx.post(url, files={"photo": png(8, 4)}, data={"factor": 4}, trust_env=False)
    assert reply.headers["content-type"] == "image/png"
    assert Image.open(io.BytesIO(reply.content)).size == (2, 1)
    assert [server.get(f"/studio/{probe}").status for probe in ("livez", "readyz")] == [503, 200]


def test_an_api_may_have_the_root_path_and_set_its_status(server):
    reply = server.request("POST", "/", {"x": "teapot"}, JSON)
    assert (reply.status, reply.body) == (418, b"teapot")


def test_a_route_of_several_services_is_served_by_none(server):
    for reply in (server.request("POST", "/total", {}, JSON), server.get("/schema.json")):
        assert (reply.status, '"columns"' in reply.error, '"table"' in reply.error) == (404, 1, 1)


def test_middleware_is_not_dropped_in_silence(server):
    assert re.search('WARNING.*the middleware of "Loose" does not run', server.log, re.I)


def test_a_services_variables_are_set_before_its_module_reads_them(server):
    assert echo(server, "envs").json == {"output": ["calm", "1"]}
