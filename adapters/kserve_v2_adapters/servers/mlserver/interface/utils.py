"""Small services for runtimes."""

import inspect
import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from kserve_v2_adapters.servers.mlserver.interface.errors import InvalidModelURI
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    Parameters,
)


async def get_model_uri(settings: ModelSettings, wellknown_filenames: Sequence[str] = ()) -> str:
    """The artifact: a file, a well-known file in a folder, or else the folder."""
    uri = settings.parameters.uri if settings.parameters else None
    if not uri:
        raise InvalidModelURI(settings.name)
    parts = urlparse(uri)
    if parts.scheme not in ("", "file"):
        return uri
    location = to_absolute_path(settings, parts.path if parts.scheme else uri)
    if not Path(location).exists():
        raise InvalidModelURI(settings.name, location)
    candidates = (Path(location, name) for name in wellknown_filenames)
    return next((str(file) for file in candidates if file.is_file()), location)


def to_absolute_path(model_settings: ModelSettings, uri: str) -> str:
    source = model_settings._source
    return os.path.normpath(Path(source).parent / uri) if source else uri


def generate_uuid() -> str:
    return str(uuid.uuid4())


def get_wrapped_method(f: Callable[..., Any]) -> Any:
    return inspect.unwrap(f)


def insert_headers(
    inference_request: InferenceRequest, headers: dict[str, str]
) -> InferenceRequest:
    inference_request.parameters = inference_request.parameters or Parameters()
    inference_request.parameters.headers = headers
    return inference_request


def extract_headers(inference_response: InferenceResponse) -> dict[str, str] | None:
    """Take the headers out of a response's parameters."""
    parameters = inference_response.parameters
    if parameters is None:
        return None
    headers, parameters.headers = parameters.headers, None
    return headers
