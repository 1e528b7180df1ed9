"""Triton's modes for Vertex AI and SageMaker, each of which has a port of its own."""

import argparse
import os
from dataclasses import replace

from kserve_v2 import LoadError
from kserve_v2.plugins import Endpoint
from kserve_v2_adapters.servers.clouds.contracts import sagemaker_endpoint, vertex_ai_endpoint


def endpoint_of(given: argparse.Namespace) -> Endpoint | None:
    if given.allow_vertex_ai and given.allow_sagemaker:
        raise LoadError("turn on --allow-vertex-ai or --allow-sagemaker, not both")
    if given.allow_vertex_ai:
        endpoint, port = vertex_ai_endpoint(given.vertex_ai_default_model), given.vertex_ai_port
    elif given.allow_sagemaker:
        model = os.environ.get("SAGEMAKER_TRITON_DEFAULT_MODEL_NAME", "")
        endpoint, port = sagemaker_endpoint(model), given.sagemaker_port
    else:
        return None
    return endpoint if port is None else replace(endpoint, port=port)
