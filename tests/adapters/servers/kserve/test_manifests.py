"""The files in deploy/ fit KServe's schemas, its admission rules and one another."""

import copy
import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

import kserve_v2
from adapters.servers.kserve.controller import (
    DEPLOY,
    EXAMPLES,
    OURS,
    STOCK,
    by_name,
    documents,
    variables,
)
from adapters.servers.kserve.image import DOCKERFILE, instruction
from harness import ROOT

MANIFESTS = [each for file in sorted(DEPLOY.glob("kserve/**/*.yaml")) for each in documents(file)]
GRPC_PORTS = {"kserve-v2": 8081, "kserve-v2-mlserver": 9000, "kserve-v2-tritonserver": 9000}


def validate(manifest):
    name = f"{manifest['kind'].lower()}.{manifest['apiVersion'].split('/')[1]}.schema.json"
    schema = json.loads((Path(__file__).parent / "schemas" / name).read_text())
    jsonschema.Draft202012Validator(schema).validate(manifest)


def formats(runtime):
    return {(each["name"], each["version"]) for each in runtime["spec"]["supportedModelFormats"]}


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda m: m["kind"] + m["metadata"]["name"])
def test_a_manifest_fits_its_schema_and_a_misspelt_field_does_not(manifest):
    validate(manifest)
    assert re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", manifest["metadata"]["name"])
    misspelt = copy.deepcopy(manifest)
    misspelt["spec"]["contianers"] = []
    with pytest.raises(jsonschema.ValidationError):
        validate(misspelt)


def test_the_cluster_runtimes_differ_only_in_kind():
    cluster = by_name(DEPLOY / "kserve/cluster-runtimes.yaml")
    assert cluster == {k: each | {"kind": "ClusterServingRuntime"} for k, each in OURS.items()}


@pytest.mark.parametrize("stock", STOCK)
def test_a_service_of_a_stock_runtime_is_admitted_by_its_twin(stock):
    twin = OURS.get(stock.replace("kserve", "kserve-v2", 1), OURS["kserve-v2"])
    assert formats(STOCK[stock]) <= formats(twin)
    assert {"v1", "v2", "grpc-v2"} <= set(twin["spec"]["protocolVersions"])
    assert twin["metadata"].get("annotations") == STOCK[stock]["metadata"].get("annotations")


@pytest.mark.parametrize("name", OURS)
def test_a_runtime_takes_over_no_service_and_keeps_the_stock_ports(name):
    spec = OURS[name]["spec"]
    assert not any(each.get("autoSelect") for each in spec["supportedModelFormats"])
    (container,) = spec["containers"]
    assert container["name"] == "kserve-container"
    assert container["image"] == f"kserve-v2:{kserve_v2.__version__}"
    assert "ports" not in container  # They would merge with a service's own.
    given = [*container.get("args", ()), *map("=".join, variables(container).items())]
    ports = dict(re.findall(r"(http|grpc).port=(\d+)", " ".join(given).lower()))
    assert ports == {"http": "8080", "grpc": str(GRPC_PORTS[name])}
    # The controller merges a service's probe into this, field by field. Two handlers are invalid.
    assert not container.keys() & {"readinessProbe", "livenessProbe", "startupProbe"}


def test_the_grpc_example_names_its_runtimes_port():
    model = EXAMPLES["grpc"]["spec"]["predictor"]["model"]
    assert [each["containerPort"] for each in model["ports"]] == [GRPC_PORTS[model["runtime"]]]


def test_seldons_agent_finds_the_server():
    config, server = documents(DEPLOY / "seldon/server.yaml")
    assert server["spec"]["serverConfig"] == config["metadata"]["name"]
    pod = config["spec"]["podSpec"]
    _, agent, ours = pod["containers"]
    for transport in ("HTTP", "GRPC"):
        wanted = variables(agent)[f"SELDON_SERVER_{transport}_PORT"]
        assert variables(ours)[f"MLSERVER_{transport}_PORT"] == wanted
    volumes = {each["name"] for each in pod["volumes"] + config["spec"]["volumeClaimTemplates"]}
    assert {m["name"] for each in pod["containers"] for m in each["volumeMounts"]} == volumes


def test_the_dockerfile_names_only_what_exists():
    assert int(*instruction("USER")) > 0
    sent = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for source in " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.M)).split():
        assert (ROOT / source).exists() and f"!{source}" in sent
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.search("ARG EXTRAS=(.*)", DOCKERFILE)[1].split(",")
    assert set(extras) <= set(project["optional-dependencies"])
