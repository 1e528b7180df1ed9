"""Adds the query, `Accept` and each model's own parameters to the OpenAPI document."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.protocol.specs import AS_JSON, Signature

_TEXT = {"type": "string"}
_OUTPUTS = {
    "name": "outputs",
    "in": "query",
    "description": "The names of the outputs to send, with commas between them.",
    "schema": _TEXT,
}
_VERSION = {"X-Model-Version": {"description": "The version that answered.", "schema": _TEXT}}
_ENDINGS = ":predict", ":explain", "/generate", "/generate_stream"


def with_call_options(document: dict[str, Any], models: Iterable[ServedModel]) -> dict[str, Any]:
    """A copy. A function, or a model that declares parameters, gets paths of its own."""
    templates = {
        path: {method: _with_options(path, each) for method, each in operations.items()}
        for path, operations in document["paths"].items()
        if path.startswith("/predictions/") or path.endswith(_ENDINGS)
    }
    paths = document["paths"] | templates
    for model in models:
        is_described = model.signature.parameters or model.signature.is_function
        for path, operations in templates.items() if is_described else ():
            if "{version}" not in path and not path.endswith(":explain"):
                own = {method: _of_model(model, each) for method, each in operations.items()}
                if model.signature.is_function and path.startswith("/predictions/"):
                    own = {method: _typed(model.signature, each) for method, each in own.items()}
                paths[path.replace("{name}", quote(model.name, ""))] = own
    return document | {"paths": paths}


def _with_options(path: str, operation: dict[str, Any]) -> dict[str, Any]:
    reply = operation["responses"]["200"]
    if not path.endswith("_stream"):
        content = reply["content"] | {"text/csv": {"schema": _TEXT}}
        reply = reply | {"content": content, "headers": _VERSION}
    return operation | {
        "parameters": [*operation["parameters"], _OUTPUTS],
        "responses": operation["responses"] | {"200": reply},
    }


def _of_model(model: ServedModel, operation: dict[str, Any]) -> dict[str, Any]:
    parameters = {"outputs": _OUTPUTS} | {
        name: {"name": name, "in": "query", "schema": schema}
        for name, schema in model.signature.parameters.items()
    }
    id = f"{operation['operationId']}_of_{model.name}"
    return operation | {"operationId": id, "parameters": list(parameters.values())}


def _typed(signature: Signature, operation: dict[str, Any]) -> dict[str, Any]:
    """With a function's arguments as the body, and its result as the reply."""
    arguments = {
        "type": "object",
        "properties": {spec.name: spec.schema for spec in signature.inputs}
        | {**signature.parameters},
        "required": [spec.name for spec in signature.inputs if not spec.optional],
        "additionalProperties": False,
    }
    kinds = "application/json", "multipart/form-data"
    reply, result = operation["responses"]["200"], signature.outputs_by_name[AS_JSON].schema
    content = reply["content"] | {"application/json": {"schema": result}}
    return operation | {
        "requestBody": {"content": {kind: {"schema": arguments} for kind in kinds}},
        "responses": operation["responses"] | {"200": reply | {"content": content}},
    }
