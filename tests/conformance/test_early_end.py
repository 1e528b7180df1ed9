"""When a run goes on, and what it says when it cannot."""

import pytest

from harness import serve, write_model
from kserve_v2_conformance import Options, run
from kserve_v2_conformance.reports.console import summary

ON_ONE_ID = """
import psutil, time

class Echo(Model):
    def predict(self, inputs, context):
        if context.request.id == "0042":
            {fate}
        return inputs
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "echo", ON_ONE_ID.format(fate="time.sleep(3)"))
    write_model(root / "plain", ON_ONE_ID.format(fate="pass"), 'isolation = "thread"')
    with serve(root) as running:
        yield running


def test_a_check_that_hangs_on_one_model_does_not_end_the_run(server):
    checks = ["id_stays_a_string", "id_is_not_remembered"]
    options = Options(http=server.http, grpc=server.grpc, timeout=2, models=["echo"], checks=checks)
    report = run(options)
    assert not report.aborted
    assert [each.id for each in report.failures] == ["id_stays_a_string/json/echo"]
    assert report.counts()["passed"] == 1


def test_a_run_that_ends_early_does_not_ask_for_samples(tmp_path):
    for name in ("echo_a", "echo_b"):
        write_model(tmp_path / name, ON_ONE_ID.format(fate="psutil.Process().parents()[1].kill()"))
    with serve(tmp_path) as server:
        text = summary(run(Options(http=server.http, checks=["id_stays_a_string"])))
    assert "The run ended early" in text
    assert "--sample" not in text


def test_checks_that_lack_an_echo_model_share_one_reason(server):
    report = run(Options(http=server.http, models=["plain"], checks=["datatypes"]))
    assert {each.reason for each in report.results} == {
        "there is no echo model; see --write-models"
    }
