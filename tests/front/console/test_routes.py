"""The console's routes, with no browser."""

import pytest

from front.console.models import SOURCES
from harness import serve, write_model


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "area", SOURCES["area"], 'isolation = "thread"')


def test_the_page_is_open_but_its_data_needs_the_key(model):
    with serve(model, "--api-key=k") as server:
        assert "default-src 'none'" in server.get("/ui").headers["content-security-policy"]
        assert server.get("/ui/static/main.js").status == 200
        for path in ("/ui/api/server", "/ui/api/model?name=area", "/openapi.json"):
            assert server.get(path).status == 401
            reply = server.request("GET", path, headers={"X-API-Key": "k"})
            assert reply.status == 200
        assert not [path for path in reply.json["paths"] if path.startswith("/ui")]
        assert server.get("/ui/static/../routes.py").status == 401


@pytest.mark.parametrize(
    ("flags", "env"), [(["--no-ui"], {}), (["--ui", "false"], {}), ([], {"KSERVE_V2_UI": "0"})]
)
def test_it_can_be_turned_off(model, flags, env):
    with serve(model, *flags, env=env) as server:
        assert "Console" not in server.log
        for path in ("/ui", "/ui/static/main.js", "/ui/api/server"):
            assert server.get(path).status == 404
