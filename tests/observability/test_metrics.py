"""The histograms, the bounds on labels, and the dashboard that reads them."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import ROOT, launch, serve
from operated import ask, call, message, write_witness

DASHBOARD = json.loads((ROOT / "deploy/grafana.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_witness(root)
    write_witness(root, "measured")
    with serve(root) as running:
        yield running


def series(server, port=None):
    page = server.request("GET", "/metrics", port=port).body.decode()
    samples = [each for family in text_string_to_metric_families(page) for each in family.samples]
    return {(each.name, frozenset(each.labels.items())) for each in samples}


def test_the_histograms_count_what_happened(server):
    for words in (["a"], ["a"] * 3, ["sleep:0.06"] * 8):
        assert ask(server, *words, model="measured").status == 200

    def read(name, **labels):
        return server.metric(f"kserve_v2_{name}", model="measured", **labels)

    bounds = ("1.0", "2.0", "4.0", "8.0", "+Inf")
    assert [read("batch_size_bucket", le=bound) for bound in bounds] == [1, 1, 2, 3, 3]
    assert (read("batch_size_sum"), read("batch_size_count")) == (12, 3)
    for name in ("request_duration_seconds", "queue_duration_seconds"):
        assert read(f"{name}_count") == read(f"{name}_bucket", le="+Inf") == 3
    assert read("request_duration_seconds_bucket", le="0.05") <= 2
    assert read("request_duration_seconds_sum") >= read("queue_duration_seconds_sum") + 0.06


def test_the_http_port_has_the_same_page(server):
    assert series(server) == series(server, server.metrics_port) != set()


def pester(server, number):
    """Calls in which everything that a caller chooses is new."""
    word = f"word{number}"
    for model in (word, "witness", f"witness/versions/{'0' * number}1", f"witness/versions/{word}"):
        ask(server, *[word] * number, model=model, id=word, parameters={word: word})
        server.get(f"/v2/models/{model}?{word}")
    ask(server, f"fail:{word}")
    server.get(f"/{word}")
    server.request("POST", f"/v2/repository/models/{word}/load")
    call(server, "ModelInfer", message(model=word))
    call(server, "ModelInfer", message(model_version=word))
    call(server, f"/{word}/{word}")


def assert_labels_are_bounded(server):
    pester(server, 1)
    series(server)  # A scrape may be counted too.
    before = series(server)
    for number in (2, 3, 20):
        pester(server, number)
    assert series(server) == before


def test_callers_cannot_grow_the_labels(server):
    assert_labels_are_bounded(server)


def test_nor_those_that_count_by_route(tmp_path):
    (tmp_path / "model-settings.json").write_text('{"name": "witness", "implementation": "m.M"}')
    (tmp_path / "m.py").write_text(
        "from mlserver import MLModel, types\n"
        "class M(MLModel):\n"
        "    async def predict(self, payload):\n"
        "        return types.InferenceResponse(model_name=self.name, outputs=[])\n"
    )
    env = {f"MLSERVER_{transport}_PORT": "0" for transport in ("HTTP", "GRPC", "METRICS")}
    with launch("mlserver", "start", tmp_path, env=env | {"MLSERVER_HOST": "127.0.0.1"}) as server:
        assert_labels_are_bounded(server)
        assert server.metric("rest_server_requests_total", status_code="200")


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_the_dashboard_names_real_metrics_and_labels(server, query):
    real = series(server)
    selectors = re.findall(r"(\w+)\{(.*?)\}", query)
    assert selectors and len(selectors) == query.count("kserve_v2_")
    grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
    for name, matchers in selectors:
        assert 'model=~"$model"' in matchers
        exact = set(re.findall(r'(\w+)="(.*?)"', matchers))
        wanted = grouped | set(re.findall(r"(\w+)[=!]", matchers))
        assert any(
            name == each and exact <= labels and wanted <= dict(labels).keys()
            for each, labels in real
        )


def test_the_dashboards_legends_and_variable_name_real_labels(server):
    for target in (each for panel in DASHBOARD["panels"] for each in panel["targets"]):
        for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
            assert re.search(rf"by \([^)]*\b{label}\b", target["expr"])
    (variable,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "model")
    name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert any(name == each and (label, "witness") in labels for each, labels in series(server))
