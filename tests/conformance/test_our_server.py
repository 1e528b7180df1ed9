"""Our server passes strictly on the reference models, in its own layout and in Triton's."""

import json

import pytest

from conformance.serving import EVERY_EXTENSION
from harness import FREE_PORTS, launch, run, serve
from kserve_v2_conformance.reference_models import write_models
from kserve_v2_conformance.regions import is_loopback
from kserve_v2_conformance.registry import CHECKS

LOOPBACK = [f"--{kind}-address=127.0.0.1" for kind in ("http", "grpc", "metrics")]
CHANGING = {name for name, check in CHECKS.items() if check.changes}


@pytest.fixture
def skipped_by(tmp_path):
    """Runs the command strictly, and returns each skipped check's reason."""

    def call(server, *flags):
        report = tmp_path / "report.json"
        addresses = ["--http", server.http, "--grpc", server.grpc]
        result = run("conformance", *addresses, "--strict", "--json", report, *flags)
        assert result.returncode == 0, result.stdout
        checks = json.loads(report.read_text())["checks"]
        return {c["name"]: c["results"][0]["reason"] for c in checks if c["outcome"] != "passed"}

    return call


@pytest.fixture
def in_threads(tmp_path):
    """The reference models, for tests of the front process: a worker for each is slow to start."""
    for name in write_models(tmp_path / "models", "kserve-v2"):
        (tmp_path / "models" / name / "model.toml").write_text('isolation = "thread"')
    return tmp_path / "models"


def test_every_check_passes(tmp_path, skipped_by):
    assert run("conformance", "--write-models", tmp_path / "models").returncode == 0
    with serve(tmp_path / "models", *EVERY_EXTENSION) as server:
        assert skipped_by(server, "--risky", "--allow-changes") == {}
    assert len(CHECKS) >= 80


def test_the_public_grpc_engine_passes_too(in_threads):
    with serve(in_threads, *EVERY_EXTENSION, "--grpc-engine=aio") as server:
        result = run("conformance", "--grpc", server.grpc, "--strict", "--risky", "--allow-changes")
    assert result.returncode == 0, result.stdout


def test_tritons_layout_passes(tmp_path, skipped_by):
    write_models(tmp_path / "models", "triton")
    flags = [f"--model-repository={tmp_path / 'models'}", *FREE_PORTS, *LOOPBACK, *EVERY_EXTENSION]
    with launch("tritonserver", *flags) as server:
        # Crowds take most of a run's time, and only one of these models merges requests.
        assert skipped_by(server, "--check=batching", "--model=echo_batched") == {}
        others = {f"--check={each.group}" for each in CHECKS.values() if each.group != "batching"}
        skipped = skipped_by(server, *others, "--risky", "--allow-changes")
    # This layout has no BF16 model, and its gRPC replies are always raw, as Triton's are.
    assert set(skipped) == {"bf16_limits", "typed_reply_uses_the_right_field"}


def test_a_server_with_default_settings_passes_with_or_without_changes(in_threads, skipped_by):
    groups = [f"--check={group}" for group in {CHECKS[name].group for name in CHANGING}]
    with serve(in_threads) as server:
        assert set(skipped_by(server, *groups)) >= CHANGING
        skipped = skipped_by(server, *groups, "--allow-changes")
    assert "model control seems to be off" in skipped["model_can_be_unloaded_and_loaded"]
    assert "does not advertise" in skipped["input_is_read_from_shared_memory"]


@pytest.mark.parametrize(
    ("address", "is_here"),
    [("127.0.0.1:1", True), ("[::1]:1", True), ("localhost", True), ("models.example:1", False)],
)
def test_shared_memory_is_for_loopback_addresses(address, is_here):
    assert is_loopback(address) is is_here
