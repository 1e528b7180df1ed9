"""What each platform tells a container, through its variables."""

import os
from pathlib import Path

from kserve_v2 import LoadError
from kserve_v2.plugins import Endpoint


def on_vertex_ai() -> bool:
    return os.environ.get("AIP_MODE") == "PREDICTION"


def vertex_ai_endpoint(model: str) -> Endpoint:
    predict, health = (os.environ.get(f"AIP_{each}_ROUTE") for each in ("PREDICT", "HEALTH"))
    if not (predict and health and predict[0] == health[0] == "/"):
        raise LoadError("AIP_PREDICT_ROUTE and AIP_HEALTH_ROUTE must each be a path, like /predict")
    return Endpoint(
        predict,
        health,
        model,
        _port("AIP_HTTP_PORT"),
        binary_type="application/vnd.vertex-ai-triton.binary+json",
        refused_headers=["X-Vertex-Ai-Triton-Redirect"],
    )


def sagemaker_endpoint(model: str) -> Endpoint:
    if _is_true("SAGEMAKER_MULTI_MODEL"):
        raise LoadError("a multi-model endpoint is not supported; give each model an endpoint")
    return Endpoint(
        "/invocations",
        "/ping",
        model,
        _port("SAGEMAKER_BIND_TO_PORT"),
        default_accept=os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", ""),
        line_for_line=_is_true("SAGEMAKER_BATCH"),
        binary_type="application/vnd.sagemaker-triton.binary+json",
        refused_headers=["X-Amzn-SageMaker-Target-Model"],
    )


def sagemaker_folder() -> Path:
    return Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"), "model")


def _is_true(variable: str) -> bool:
    return os.environ.get(variable, "").lower() == "true"


def _port(variable: str) -> int:
    text = os.environ.get(variable) or "8080"
    if not text.isdecimal() or int(text) > 65535:
        raise LoadError(f"{variable} must be a port's number")
    return int(text)
