import os
import tempfile

import pytest

from engine.storage.stored_models import DOUBLE, answer, copies, reader
from harness import FREE_PORTS, Client, launch, run, serve, tensor, wait_for
from kserve_v2 import LoadError, Server
from kserve_v2.engine.storage import lazy_mirror
from kserve_v2.engine.storage.mirror import Mirror

TENSORS = """
input { name: "x" data_type: TYPE_INT32 dims: 1 }
output { name: "y" data_type: TYPE_INT32 dims: 1 }
"""
ECHO = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        arrays = [pb.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        return [pb.InferenceResponse([pb.Tensor("y", array)]) for array in arrays]
"""
ENSEMBLE = """platform: "ensemble" ensemble_scheduling { step { model_name: "echo" model_version: -1
input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }"""


def downloaded(url):
    mirror = Mirror(url)
    with mirror.opened():
        top = mirror.refresh(())
        return {str(path.relative_to(top)): path.is_dir() for path in top.rglob("*")}


def test_a_poll_follows_the_bucket_and_leaves_unchanged_models_alone(bucket, downloads):
    bucket.put(reader("all/a", 2) | reader("all/b/1", 3) | reader("all-old/c", 4))
    flags = ("--model-control-mode=poll", "--repository-poll-secs=0.1")
    with serve(f"{bucket.url}/all/", *flags) as server:
        assert [answer(server, name) for name in "abc"] == [2, 3, None]
        assert [folder.stat().st_mode & 0o777 for folder in copies(downloads)] == [0o700]
        bucket.put({"all/a/factor": "5"})
        wait_for(lambda: answer(server, "a") == 5, "the new copy")
        assert "downloading 1 file (" in server.log
        wait_for(lambda: not list(downloads.glob("*/1/all/a")), "the old copy to go")
        assert answer(server, "b") == 3
        assert 'loaded model "b"' not in server.log
        bucket.store.delete(["all/b/1/model.py", "all/b/1/factor"])
        wait_for(lambda: 'unloaded model "b"' in server.log, "b to go")
    assert not copies(downloads)


def test_on_demand_a_model_is_downloaded_by_its_first_call(bucket, downloads, monkeypatch):
    def copied():
        return sorted(file.parent.name for file in downloads.glob("*/*/*/factor"))

    monkeypatch.setattr(lazy_mirror, "_RECENT_SECONDS", 0.5)
    monkeypatch.setattr(tempfile, "tempdir", str(downloads))
    bucket.put(reader("all/a", 2) | reader("all/b", 3) | {"all/README.md": "notes"})
    options = {"model_control_mode": "on-demand", "repository_poll_secs": 0.1, "grpc_port": None}
    with Server(f"{bucket.url}/all", http_port=0, **options) as running:
        server = Client(running.http_port, 0)
        assert server.get("/v2/models").json == {"models": ["a", "b"]}
        assert (server.get("/v2/models/a/ready").status, copied()) == (200, [])
        assert (answer(server, "a"), answer(server, "c"), copied()) == (2, None, ["a"])
        bucket.put(reader("all/c", 4) | {"all/a/factor": "5"})
        wait_for(lambda: (answer(server, "a"), answer(server, "c")) == (5, 4), "the changes")
        assert server.request("POST", "/v2/repository/models/c/unload").status == 200
        wait_for(lambda: copied() == ["a"], "the unused copies to go")
        assert (answer(server, "a"), answer(server, "c")) == (5, 4)
    assert not copies(downloads)
    with pytest.raises(LoadError, match="holds one model"):
        Server(f"{bucket.url}/all/a", http_port=0, **options).__enter__()


def test_tritonserver_takes_an_endpoint_in_the_url_and_an_empty_version_folder(bucket):
    bucket.put({"echo/config.pbtxt": 'backend: "python"' + TENSORS, "echo/1/model.py": ECHO})
    bucket.put({"chain/config.pbtxt": ENSEMBLE + TENSORS})
    bucket.put_empty("chain/7/")
    flags = (f"--model-repository=s3://{bucket.address}/{bucket.name}", "--http-address=127.0.0.1")
    flags += ("--grpc-address=127.0.0.1", *FREE_PORTS)
    with launch("tritonserver", *flags, env={"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}) as server:
        reply = server.post("chain", tensor("x", "INT32", [9]))
    assert (reply.data, reply.json["model_version"]) == ({"y": [9]}, "7")


def test_the_library_serves_a_file_and_a_model_under_their_local_names(bucket):
    bucket.put({"x/twice.py": DOUBLE} | reader("x/thrice", 3))
    urls = [f"{bucket.url}/x/twice.py", f"{bucket.url}/x/thrice"]
    with Server(urls, http_port=0, grpc_port=None) as server:
        client = Client(server.http_port, 0)
        assert (answer(client, "twice"), answer(client, "thrice")) == (2, 3)


def test_check_reads_a_bucket(bucket, downloads):
    bucket.put(reader("a", 2))
    result = run("check", bucket.url)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "1 served, 0 cannot run")
    assert not copies(downloads)


def test_a_marker_is_a_folder_and_an_empty_file_is_a_file(bucket):
    bucket.put({"m/__init__.py": "", "m/a b+ü%20#.txt": "odd"})
    bucket.put_empty("m/assets/")
    expected = {"__init__.py": False, "a b+ü%20#.txt": False, "assets": True}
    assert downloaded(f"{bucket.url}/m") == expected


@pytest.mark.parametrize("way", ["s3 endpoint", "kserve", "profile"])
def test_each_way_to_give_the_settings(bucket, way, monkeypatch, tmp_path):
    bucket.put({"file": "text"})
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    endpoint = f"http://{bucket.address}"
    (tmp_path / "config").write_text(f"[profile work]\nendpoint_url = {endpoint}")
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    (tmp_path / "keys").write_text("[work]\n" + "\n".join(f"{k}={os.environ[k]}" for k in keys))
    variables = {
        "s3 endpoint": {"AWS_ENDPOINT_URL_S3": endpoint, "AWS_ENDPOINT_URL": "http://127.0.0.1:1"},
        "kserve": {"S3_ENDPOINT": bucket.address, "S3_USE_HTTPS": "0", "AWS_REGION": "eu-west-1"},
        "profile": {
            "AWS_PROFILE": "work",
            "AWS_CONFIG_FILE": tmp_path / "config",
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "keys",
        },
    }
    for name, value in variables[way].items():
        monkeypatch.setenv(name, str(value))
    for name in keys if way == "profile" else ():
        monkeypatch.delenv(name)
    assert downloaded(bucket.url) == {"file": False}


def test_a_wrong_path_or_key_is_named(bucket, monkeypatch):
    with pytest.raises(LoadError, match=f"no model in {bucket.url}/typo"):
        Server(f"{bucket.url}/typo", http_port=0, grpc_port=None).__enter__()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(LoadError, match=f"{bucket.url} could not be downloaded.*403") as error:
        downloaded(bucket.url)
    assert "hunter2" not in str(error.value)
