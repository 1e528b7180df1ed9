import shutil

import numpy as np
import pytest

from adapters.servers.triton.servers import stream
from harness import FREE_PORTS, ROOT, launch, run, tensor
from kserve_v2_adapters.servers.triton import command

MODELS = ROOT / "tests/cases/models"
LOOPBACK = [f"--{transport}-address=127.0.0.1" for transport in ("http", "grpc", "metrics")]


def tritonserver(*flags, **options):
    return launch("tritonserver", *LOOPBACK, *FREE_PORTS, *flags, **options)


def add_model(repository, name, more=""):
    shutil.copytree(MODELS / name, repository / name)
    with (repository / name / "config.pbtxt").open("a") as config:
        config.write(more)
    return repository


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    return tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")


@pytest.fixture(scope="module")
def server(repositories):
    first = add_model(repositories[0], "params")
    second = add_model(repositories[1], "add_sub", "response_cache {enable: 1}")
    for repository in (first, second):
        add_model(repository, "spare")
    flags = f"""
        --model-repository={first} --model-store {second} --model-control-mode explicit
        --load-model=params --load-model add_sub --id mine --cache-config local,size=100000
        --http-header-forward-pattern ^x-h --grpc-header-forward-pattern=^X-G
        --http-thread-count=4 --pinned-memory-pool-byte-size 1 --strict-model-config=false
        --backend-config=python,shm-default-byte-size=1 --http-max-input-size 4096
        --model-load-retry-count=2
    """
    with tritonserver(*flags.split()) as running:
        yield running


def test_the_defaults_are_tritons():
    expected = {
        "http_address": "0.0.0.0",
        "grpc_address": "0.0.0.0",
        "http_port": 8000,
        "grpc_port": 8001,
        "metrics_port": 8002,
        "model_control_mode": "none",
        "repository_poll_secs": 15,
        "exit_on_error": True,
        "strict_readiness": True,
        "exit_timeout_secs": 30,
        "allow_client_shm": False,
    }
    assert vars(command._parser().parse_args(["--model-store=x"])).items() >= expected.items()


def test_repositories_are_joined_but_a_name_may_be_in_only_one(server):
    assert server.get("/v2").json["name"] == "mine"
    ready = server.request("POST", "/v2/repository/index", {"ready": True}).json
    assert [each["name"] for each in ready] == ["add_sub", "params"]
    assert "given twice" in server.request("POST", "/v2/repository/models/spare/load").error


def test_tuning_flags_are_named_on_one_line(server):
    (line,) = [line for line in server.log.splitlines() if "no effect" in line]
    for flag in ("--http-thread-count", "--pinned-memory-pool", "shm-default-byte-size"):
        assert flag in line


@pytest.mark.parametrize(("over", "expected"), [("http", b'x-h="1"'), ("grpc", b'x-g="2"')])
def test_matching_headers_become_parameters(server, over, expected):
    inputs = {"value": np.array([1], np.int32)}
    reply = server.infer("params", inputs, over=over, headers={"x-h": "1", "x-g": "2"})
    assert reply["seen"].tolist() == [expected]


def test_the_size_limit_is_for_http_alone(server):
    padding = {"padding": "." * 5000}
    assert server.post("params", tensor("value", "INT32", [1]), parameters=padding).status == 413
    assert server.infer("params", {"value": np.array([1], np.int32)}, parameters=padding)


def test_a_cached_answer_is_whole_whatever_was_done_to_the_first(server):
    inputs = [tensor(f"INPUT{n}", "INT32", [[1, 2, 3, 4]]) for n in (0, 1)]
    classes = [{"name": "OUTPUT0", "parameters": {"classification": 1}}]
    assert server.post("add_sub", *inputs, outputs=classes).data == {"OUTPUT0": ["8:3"]}
    reply = server.post("add_sub", *inputs, outputs=[{"name": "OUTPUT0"}], id="second")
    assert (reply.data, reply.json["id"]) == ({"OUTPUT0": [2, 4, 6, 8]}, "second")
    (stats,) = server.get("/v2/models/add_sub/stats").json["model_stats"]
    counts = [stats["inference_stats"][key]["count"] for key in ("cache_hit", "cache_miss")]
    assert (counts, stats["execution_count"]) == ([1, 1], 1)
    assert server.metric("nv_cache_num_hits_per_model_total", model="add_sub") == 1


def test_a_failed_load_is_tried_again_so_many_times(server, repositories, tmp_path):
    folder = shutil.copytree(MODELS / "params", repositories[0] / "flaky")
    config = folder / "config.pbtxt"
    config.write_text(config.read_text().replace('"params"', '"flaky"'))
    tries = tmp_path / "tries"
    with (folder / "1/model.py").open("a") as code:
        code.write(f"\nwith open({str(tries)!r}, 'a') as f: f.write('.'); assert f.tell() > 4\n")
    statuses = [server.request("POST", "/v2/repository/models/flaky/load").status for _ in "ab"]
    assert (statuses, tries.read_text()) == ([400, 200], "." * 5)
    server.request("POST", "/v2/repository/models/flaky/unload")


def test_an_old_grpc_connection_is_closed_even_with_a_stream_open(tmp_path):
    flags = "--grpc-max-connection-age=200", "--grpc-max-connection-age-grace=200"
    with tritonserver(f"--model-store={tmp_path}", *flags) as server, stream(server) as opened:
        assert "error" in opened.read()[0]
        assert "no effect" not in server.log


def test_doors_can_stay_shut_and_the_cache_needs_its_flag(tmp_path):
    models = add_model(tmp_path / "models", "add_sub", "response_cache {enable: true}")
    flags = "--allow-grpc=0", "--allow-metrics", "False", "--log-file", tmp_path / "log"
    with tritonserver("--model-repository", models, "--rate-limit=off", *flags) as server:
        assert (server.grpc_port, server.metrics_port) == (0, 0)
        for _ in range(2):
            server.post("add_sub", *[tensor(f"INPUT{n}", "INT32", [[1] * 4]) for n in (0, 1)])
        assert server.get("/v2/models/stats").json["model_stats"][0]["execution_count"] == 2
    assert "--rate-limit" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--grpc-use-ssl=true", "needs --grpc-server-cert"),
        ("--http-restricted-api=model-repository:k=v --http-restricted-api=0", "not supported"),
        ("--cache-config=redis,host=localhost", "local,size=BYTES"),
        ("--model-repository=ftp://bucket/models", "give a local path"),
        ("--allow-http=0 --allow-grpc=0", "--allow-http"),
        ("--strict-readiness=maybe", "invalid boolean"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, flags, words):
    done = run("tritonserver", f"--model-store={tmp_path}", *LOOPBACK, *FREE_PORTS, *flags.split())
    assert done.returncode and words in done.stdout and "Traceback" not in done.stdout
