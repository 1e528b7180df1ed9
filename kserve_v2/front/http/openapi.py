"""The OpenAPI document. Only this needs FastAPI, so it is imported when someone asks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from kserve_v2.front.http import schemas
from kserve_v2.front.http.routing import MODEL, Operation
from kserve_v2.protocol.version import __version__

_REFERENCE = "#/components/schemas/{model}"
_FAILURE = {"model": schemas.Error, "description": "What went wrong"}
_EVENTS = {"description": "An event for each reply", "content": {"text/event-stream": {}}}


def openapi_document(operations: Sequence[Operation], root_path: str) -> dict[str, Any]:
    servers = [{"url": root_path}] if root_path else None
    app, ids = FastAPI(title="kserve-v2", version=__version__, servers=servers), Counter[str]()
    for each in operations:
        id = each.name + "_version" * each.path.startswith(MODEL + "/versions/")
        ids[id] += 1
        app.add_api_route(
            each.path,
            lambda: None,
            methods=[each.method],
            name=each.name,
            description=each.description,
            response_model=None if each.reply == "events" else _schema(each.reply),
            responses={
                "4XX": _FAILURE,
                "5XX": _FAILURE,
                **({200: _EVENTS} if each.reply == "events" else {}),
            },
            operation_id=id if ids[id] == 1 else f"{id}_{ids[id]}",
            openapi_extra=_request_of(each),
        )
    bodies = dict.fromkeys(_schema(each.body) for each in operations if each.body)
    _, found = models_json_schema([(b, "validation") for b in bodies], ref_template=_REFERENCE)
    document = app.openapi()
    document["components"]["schemas"] |= found["$defs"]
    return document


def _schema(name: str) -> Any:
    if name.startswith("list["):
        return list[_schema(name[5:-1])]  # type: ignore[misc]
    return getattr(schemas, name)


def _request_of(operation: Operation) -> dict[str, Any]:
    described: dict[str, Any] = {
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in ("name", "version")
            if f"{{{name}}}" in operation.path
        ]
    }
    if operation.body:
        fields = _schema(operation.body).model_fields.values()
        schema = {"$ref": _REFERENCE.format(model=operation.body)}
        described["requestBody"] = {
            "required": any(field.is_required() for field in fields),
            "content": {"application/json": {"schema": schema}},
        }
    return described
