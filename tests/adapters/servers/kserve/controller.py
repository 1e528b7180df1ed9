"""What KServe's controller makes of a runtime and a service: the model server's container."""

import re
from dataclasses import dataclass, field

import yaml

from harness import ROOT

DEPLOY = ROOT / "deploy"
_MODEL_CLASSES = {
    "xgboost": "mlserver_xgboost.XGBoostModel",
    "lightgbm": "mlserver_lightgbm.LightGBMModel",
    "mlflow": "mlserver_mlflow.MLflowRuntime",
}


@dataclass
class Container:
    args: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    command: list | None = None  # in place of the image's entry point


def documents(file):
    return [each for each in yaml.safe_load_all(file.read_text()) if each]


def by_name(file):
    return {each["metadata"]["name"]: each for each in documents(file)}


OURS = by_name(DEPLOY / "kserve/runtimes.yaml")
STOCK = by_name(ROOT / "tests/adapters/servers/kserve/stock_runtimes.yaml")
EXAMPLES = {file.stem: documents(file)[0] for file in sorted(DEPLOY.glob("kserve/examples/*"))}


def service(runtime, format, name="iris", **model):
    model = {"runtime": runtime, "modelFormat": {"name": format}, "storageUri": "s3://b", **model}
    return {"metadata": {"name": name}, "spec": {"predictor": {"model": model}}}


def variables(container):
    """A resource field is the container's CPUs, which every manifest here sets to 1."""
    return {each["name"]: each.get("value", "1") for each in container.get("env", ())}


def render(service):
    name, model = service["metadata"]["name"], service["spec"]["predictor"]["model"]
    runtime, format = (OURS | STOCK)[model["runtime"]], model["modelFormat"]["name"]
    assert format in [each["name"] for each in runtime["spec"]["supportedModelFormats"]]
    (container,) = runtime["spec"]["containers"]
    args = container.get("args", []) + model.get("args", [])
    env = {"INFERENCE_SERVICE_NAME": name} | variables(container) | variables(model)
    fields = {".Name": name, ".Annotations.modelFormat": format}
    match runtime["metadata"].get("annotations", {}).get("serving.kserve.io/server-type"):
        case "mlserver":
            env = {"MLSERVER_MODEL_NAME": name, "MLSERVER_MODEL_URI": "/mnt/models"} | env
            sklearn = "mlserver_sklearn.SKLearnModel"
            fields[".Labels.modelClass"] = _MODEL_CLASSES.get(format, sklearn)
        case "tritonserver" if not model["storageUri"]:
            args.append("--model-control-mode=explicit")

    def fill(text):
        return re.sub(r"\{\{(.*?)\}\}", lambda match: fields[match[1]], text)

    return Container([fill(each) for each in args], {k: fill(v) for k, v in env.items()})
