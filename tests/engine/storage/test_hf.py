import subprocess
import sys

import pytest

from engine.storage.stored_models import DOUBLE, answer, copies, reader
from harness import run, serve, wait_for


def test_a_revision_and_a_folder_are_read_with_the_token(hub):
    hub.files = reader("small", 2) | reader("large", 3)
    with serve("hf://acme/models:v2/small", env={"HF_TOKEN": "hf_secret"}) as server:
        assert answer(server, "small") == 2
        assert "hf_secret" not in server.log
    calls = [call for call in hub.calls if "/acme/" in call[0]]
    assert calls[0][0].startswith("/api/models/acme/models/revision/v2")
    assert sorted(calls[1:]) == [
        (f"/acme/models/resolve/{hub.commit}/small/{name}", "Bearer hf_secret")
        for name in ("factor", "model.py")
    ]


def test_a_mirror_may_list_names_alone(hub):
    hub.files, hub.lists_names_alone = {"code/twice.py": DOUBLE, "other": "text"}, True
    assert "served      twice" in run("check", "hf://acme/models/code/twice.py").stdout
    assert hub.fetched == ["code/twice.py"]


def test_weights_are_fetched_in_one_form_only(hub):
    needed = ["config.json", "model.safetensors", "tokenizer.json"]
    hub.files = dict.fromkeys([*needed, "pytorch_model.bin", "tf_model.h5", "onnx/model.onnx"], "x")
    code = "from kserve_v2.engine.storage.urls import *; print(*open_remote('hf://acme/m').list().files)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == needed


@pytest.mark.parametrize(
    ("saved_as", "weights"),
    [("BertModel", ["onnx/model.onnx"]), ("GPT2LMHeadModel", [])],
)
def test_only_an_encoders_plain_onnx_file_is_fetched(hub, saved_as, weights):
    needed = ["config.json", "model.safetensors", "tokenizer.json"]
    hub.files = dict.fromkeys([*needed, "onnx/model.onnx", "onnx/model_qint8.onnx"], "x")
    hub.files["config.json"] = f'{{"architectures": ["{saved_as}"]}}'
    code = "from kserve_v2.engine.storage.urls import *; print(*open_remote('hf://acme/m').list().files)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).split() == needed + weights
    )


def test_a_load_call_fetches_only_changes_and_a_fault_leaves_the_old_copy(hub):
    hub.files = reader("a", 2) | reader("b", 3)
    with serve("hf://acme/models", "--model-control-mode=explicit", "--load-model=a") as server:

        def load(name):
            return server.request("POST", f"/v2/repository/models/{name}/load")

        hub.files["a/factor"], hub.cuts_short = "50", True
        assert "should be of size 2 but has size 1" in load("a").error
        hub.cuts_short, hub.is_down = False, True
        assert load("a").status == 503
        hub.is_down, files, hub.files = False, hub.files, {}
        assert "lists no commit or no files" in load("a").error
        hub.files, hub.calls = files, []
        assert [load("b").status, load("b").status] == [200, 200]
        assert hub.fetched == ["a/factor"]
        assert (answer(server, "a"), answer(server, "b")) == (2, 3)
        assert load("a").status == 200
        assert answer(server, "a") == 50


def test_a_download_tries_again_resumes_and_is_cached_and_a_gate_is_named(hub, tmp_path):
    piece = 10 << 20  # The client keeps whole pieces of this size.
    hub.files = {"model.py": DOUBLE, "weights": "x" * (piece + 5)}
    hub.is_gated = True
    code = """
import sys
from kserve_v2.engine.storage.mirror import LoadError, Mirror
for _ in sys.stdin:
    with (mirror := Mirror("hf://acme/m")).opened():
        try:
            print((mirror.refresh(()) / "weights").stat().st_size, flush=True)
        except LoadError as error:
            print(error, flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:

        def download():
            print(file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        assert "Cannot access gated repo" in download()
        hub.is_gated, hub.failures, hub.breaks_after = False, 1, piece
        assert (download(), hub.ranges) == (str(piece + 5), [f"bytes={piece}-"])
        hub.calls = []
        assert (download(), hub.fetched) == (str(piece + 5), [])
    assert (tmp_path / "hf/hub/models--acme--m").is_dir()


def test_a_stalled_download_is_live_but_not_ready_and_stops_on_a_signal(hub, downloads):
    hub.files = {"model.py": DOUBLE}
    hub.flowing.clear()
    with serve("hf://acme/twice", ready=False) as killed:
        wait_for(lambda: hub.fetched, "the download to start")
        killed.process.kill()
    (left,) = copies(downloads)
    with serve("hf://acme/twice", ready=False) as server:
        wait_for(lambda: "downloading hf://acme/twice: 0.0 of" in server.log, "a line of progress")
        assert not left.exists()
        assert server.get("/v2/health/live").status == 200
        assert server.get("/v2/health/ready").status != 200
        assert answer(server, "twice") is None
        server.process.terminate()
        assert server.process.wait(20) == 0
        assert "Traceback" not in server.log
    assert not copies(downloads)


@pytest.mark.parametrize("key", ["../../../escaped", "{downloads}/escaped"])
def test_a_key_cannot_lead_out_of_the_folder(hub, downloads, key):
    hub.files = {"model.py": DOUBLE, key.format(downloads=downloads): "text"}
    result = run("check", "hf://acme/twice")
    assert result.returncode == 1
    assert "is not a path inside a folder" in result.stdout
    assert not (downloads / "escaped").exists()
