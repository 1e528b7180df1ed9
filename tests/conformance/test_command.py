"""The runner as its users meet it: flags, exit statuses and reports."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from harness import ROOT, run, serve, tensor, tool, write_model
from kserve_v2_conformance.cli import main
from kserve_v2_conformance.registry import CHECKS

PAGE = (ROOT / "docs/guides/conformance.md").read_text()
HOSTILE = "<img src=x> | ``` \x1b[2J"
MODELS = {
    "echo_good": "return inputs",
    "echo_wrong": "return {name: array + 1 for name, array in inputs.items()}",
    "echo_rude": f"raise InvalidRequest({HOSTILE!r})",
    "picky": "return {'y': inputs['secret'] * 2}",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, body in MODELS.items():
        source = f"class M(Model):\n    def predict(self, inputs, context):\n        {body}\n"
        write_model(root / name, source, 'isolation = "thread"')
    with serve(root) as running:
        yield running


@pytest.fixture
def conform(server, capsys):
    def call(*flags):
        status = main(["--http", server.http, "--grpc", server.grpc, *map(str, flags)])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return call


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1]


def test_a_failure_comes_with_commands_that_repeat_it(conform):
    status, text = conform("--check", "echo_returns_its_inputs", "-H", "x-key: hush")
    assert status == 1
    assert (
        "FAILED MUST echo_returns_its_inputs (json, binary, grpc-raw, grpc-typed; echo_wrong)"
        in text
    )
    assert "hush" not in text
    shown = dict(re.findall(r"^  (Rule|Expected|Actual|Request|Rerun) +(.*)", text, re.M))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    shell = partial(
        subprocess.run, shell=True, capture_output=True, text=True, env={"PATH": path, "X_KEY": "a"}
    )
    assert f'"data":[{shown["Actual"]},' in shell(shown["Request"]).stdout
    assert shell(shown["Rerun"]).returncode == 1


def test_every_encodings_request_command_runs(conform, tmp_path):
    tool("grpcurl")
    conform("--check=echo_returns_its_inputs", "--model=echo_wrong", "--json", tmp_path / "r")
    results = json.loads((tmp_path / "r").read_text())["checks"][0]["results"]
    assert len(results) == 4
    for result in results:
        assert b'"echo_wrong"' in subprocess.check_output(result["request"], shell=True)


def test_a_should_fails_the_run_only_when_strict(conform):
    flags = ["--model=echo_wrong", "--check=fp64_keeps_every_bit"]
    assert (conform(*flags)[0], conform(*flags, "--strict")[0]) == (0, 1)


def test_a_run_with_no_inference_says_so_until_it_has_a_sample(conform, tmp_path):
    flags = ["--model=picky", "--check=inference", "--check=batching", "--json", tmp_path / "r"]
    status, text = conform(*flags)
    assert (status, "No inference was tested" in text) == (0, True)
    assert json.loads((tmp_path / "r").read_text())["summary"]["passed"] == 0
    sample = tmp_path / "sample.json"
    sample.write_text(json.dumps({"inputs": [tensor("secret", "FP32", [[1, 2]])]}), "utf-16")
    status, text = conform(*flags, "--sample", sample, "--strict")
    assert (status, "No inference" in text) == (0, False)
    outcomes = {c["name"]: c["outcome"] for c in json.loads((tmp_path / "r").read_text())["checks"]}
    assert outcomes["concurrent_callers_get_their_own_answers"] == "passed"


def test_known_failures_are_tolerated_and_unexpected_passes_reported(conform, tmp_path):
    known = tmp_path / "known.txt"
    known.write_text(example("text") + "echo_ret*/*/echo_wrong\n", "utf-8-sig", newline="\r\n")
    flags = ["--check=echo_returns_its_inputs", "--known-failures", known]
    assert conform(*flags, "--strict")[0] == 0
    status, text = conform(*flags, "--check=id_may_hold_any_text")
    assert (status, "Unexpected pass of the known failure id_may_hold_any_text/json" in text) == (
        0,
        True,
    )
    assert conform(*flags, "--check=id_may_hold_any_text", "--strict")[0] == 1


def test_a_servers_text_stays_text_in_every_report(conform, tmp_path):
    files = {kind: tmp_path / "new" / kind for kind in ("json", "junit", "markdown")}
    flags = [f"--{kind}={file}" for kind, file in files.items()]
    _, text = conform("--model=echo_rude", "--check=inference", *flags)
    markdown = files["markdown"].read_text()
    assert "<img" in text
    assert "\x1b" not in text + markdown
    assert all(line.startswith("    ") for line in markdown.splitlines() if "<img" in line)
    suite = ElementTree.parse(files["junit"]).getroot()[0]
    assert int(suite.get("failures")) == len(suite.findall("*/failure")) == 4
    report = json.loads(files["json"].read_text())
    assert (report["format_version"], report["passed"]) == (1, False)
    documented = re.findall(
        r"`(\w+)`", "".join(re.findall(r"^\| (.*?) \|", PAGE.split("JSON key")[1], re.M))
    )
    assert set(documented) == set(report)


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--model=absent"], "no ready model 'absent'"),
        (["--check=id_is_echod"], "did you mean id_is_echoed?"),
        (["--sample=/no/such/file"], "cannot read /no/such/file"),
        ([f"--sample={ROOT / 'README.md'}"], "line 1 column 1"),
        ([f"--known-failures={ROOT / 'README.md'}"], "line 3: no check matches"),
        (["--http=ftp://127.0.0.1"], "not a URL"),
        (["--grpc=8001"], "not an address"),
    ],
)
def test_a_mistake_is_exit_2_with_the_fix(conform, flags, text):
    status, said = conform(*flags)
    assert status == 2
    assert text in said


@contextmanager
def web_server(body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


@pytest.mark.parametrize(
    ("body", "text"),
    [(b"<html>", "not a v2 inference server"), (b'{"extensions": []}', "found no ready model")],
)
def test_an_address_with_nothing_to_test_is_exit_2(capsys, body, text):
    with web_server(body) as address:
        assert main(["--http", address]) == 2
    assert text in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--http", "--grpc"])
def test_an_unreachable_address_is_exit_2(capsys, flag):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert main([flag, f"127.0.0.1:{unused.getsockname()[1]}", "--wait=0.3"]) == 2
    assert "cannot reach" in capsys.readouterr().err


@pytest.mark.parametrize("fate", ["server.kill()", "server.suspend()", "time.sleep(170)"])
def test_a_server_that_dies_or_hangs_ends_the_run_and_names_the_check(tmp_path, capsys, fate):
    source = f"""
    import psutil, time

    server = psutil.Process().parent().parent()

    class Echo(Model):
        def predict(self, inputs, context):
            if context.request.id == "0042":
                {fate}
                time.sleep(170)
            return inputs
    """
    with serve(write_model(tmp_path / "echo", source)) as server:
        status = main(["--http", server.http, "--timeout=2"])
        server.process.kill()
    assert status == 1
    assert "stopped answering during id_stays_a_string/json/echo" in capsys.readouterr().out


def test_written_models_never_replace_other_files(tmp_path, capsys):
    assert [main([f"--write-models={tmp_path}"]) for _ in range(2)] == [0, 0]
    assert main([f"--write-models={tmp_path}", "--layout=triton"]) == 2
    assert not list(tmp_path.rglob("config.pbtxt"))


def test_the_pytest_example_runs(server, tmp_path):
    source = (
        example("python")
        .replace("127.0.0.1:8000", server.http)
        .replace("127.0.0.1:8001", server.grpc)
    )
    source = source.replace("strict=True", "checks=['health', 'echo_returns_its_inputs']")
    (tmp_path / "test_it.py").write_text(source)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "FAILED test_it.py::test_conformance[echo_returns_its_inputs]" in result.stdout
    assert "1 failed, 8 passed" in result.stdout


def test_the_action_passes_actionlint(tmp_path):
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    (tmp_path / "action.yml").write_text((ROOT / "action.yml").read_text())
    for workflow, status in ((example("yaml"), 0), (example("yaml").replace("strict", "typo"), 1)):
        (tmp_path / ".github/workflows/ci.yml").write_text(workflow)
        assert subprocess.run([tool("actionlint")], cwd=tmp_path).returncode == status


@pytest.mark.parametrize(("model", "status"), [("echo_good", 0), ("echo_wrong", 1)])
def test_the_actions_script_runs(server, tmp_path, model, status):
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][1]
    (tmp_path / "kserve-v2").symlink_to(sys.prefix)
    env = dict.fromkeys(step["env"], "") | {
        "HTTP": server.http,
        "WAIT": "60",
        "ARGS": f"--model {model} --check 'echo_*' -H 'x-a: $(exit 9)'",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }
    result = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=os.environ | env)
    assert result.returncode == status
    assert "echo_returns_its_inputs" in (tmp_path / "summary").read_text()


def test_every_flag_is_documented():
    flags = set(re.findall(r"--[a-z-]+", run("conformance", "--help").stdout)) - {"--help"}
    assert flags == set(re.findall(r"`(--[a-z-]+)`", PAGE.split("## Flags")[1].split("\n## ")[0]))


def test_the_runner_imports_none_of_the_server():
    code = "import sys, kserve_v2_conformance.cli; sys.exit('kserve_v2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    copies = ("kserve_v2/protocol", "conformance/kserve_v2_conformance/wires")
    assert len({(ROOT / each / "descriptors.binpb").read_bytes() for each in copies}) == 1


def test_the_list_keeps_long_group_names_apart_from_the_checks(capsys):
    assert main(["--list"]) == 0
    listed = [line.partition(":")[0].split() for line in capsys.readouterr().out.splitlines()]
    assert sorted(listed) == sorted([each.level, each.group, each.name] for each in CHECKS.values())
