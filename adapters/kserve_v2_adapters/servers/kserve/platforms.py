"""Starts the server as Vertex AI and SageMaker expect of an image that is given no flags."""

import argparse
import os
import shlex
from dataclasses import replace

from kserve_v2 import LoadError, Server
from kserve_v2.plugins import Endpoint, add_operations_flags, configure_logging, operations_options
from kserve_v2_adapters.servers.clouds import contracts
from kserve_v2_adapters.servers.clouds.layout import SageMakerLayout
from kserve_v2_adapters.servers.kserve.model_server import MODELS
from kserve_v2_adapters.servers.triton import command as triton

_LARGEST_SAGEMAKER_PAYLOAD = 100 << 20


def serve_on_vertex_ai() -> int:
    place = os.environ.get("AIP_STORAGE_URI") or MODELS
    return _serve(place, contracts.vertex_ai_endpoint(_default_model()))


def serve_on_sagemaker() -> int:
    folder, variable = contracts.sagemaker_folder(), os.environ.get
    if hooks := SageMakerLayout().notes_on(folder):
        raise LoadError(hooks[0])  # Its callers expect the answers that those give.
    if not any(name.startswith("SAGEMAKER_TRITON_") for name in os.environ):
        return _serve(str(folder), contracts.sagemaker_endpoint(_default_model()))
    if variable("SAGEMAKER_TRITON_INFERENCE_TYPE", "infer") != "infer":
        raise LoadError("SAGEMAKER_TRITON_INFERENCE_TYPE is not supported, other than infer")
    flags = [f"--model-repository={folder}", "--allow-sagemaker=true", "--allow-http=false"]
    flags += [f"--http-address={_host()}", f"--grpc-address={_host()}"]
    for each in ("grpc", "metrics"):
        flags.append(f"--allow-{each}={variable(f'SAGEMAKER_TRITON_ALLOW_{each.upper()}', '0')}")
        if port := variable(f"SAGEMAKER_TRITON_{each.upper()}_PORT"):
            flags.append(f"--{each}-port={port}")
    if model := variable("SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"):
        flags += ["--model-control-mode=explicit", f"--load-model={model}"]
    return triton.main(flags + shlex.split(variable("SAGEMAKER_TRITON_ADDITIONAL_ARGS", "")))


def _serve(place: str, endpoint: Endpoint) -> int:
    """The usual REST routes are on the platform's port too."""
    configure_logging({})
    parser = argparse.ArgumentParser()
    size = os.environ.get("KSERVE_V2_MAX_REQUEST_BYTES", _LARGEST_SAGEMAKER_PAYLOAD)
    parser.add_argument("--max-request-bytes", type=triton.count, default=size)
    add_operations_flags(parser)
    given = parser.parse_args([])  # Only their variables can set them.
    Server(
        place,
        endpoint=replace(endpoint, port=None),
        host=_host(),
        http_port=endpoint.port,
        grpc_port=None,
        max_request_bytes=given.max_request_bytes,
        compress_replies=False,
        **operations_options(given),
    ).run()
    return 0


def _host() -> str:
    return os.environ.get("KSERVE_V2_HOST", "0.0.0.0")


def _default_model() -> str:
    return os.environ.get("KSERVE_V2_DEFAULT_MODEL", "")
