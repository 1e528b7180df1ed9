"""KServe's v1 protocol, which is also the plain form of TensorFlow Serving and Vertex AI."""

from typing import Any

from fastapi import Request, Response

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.plain_inputs import from_columns, from_rows, is_record
from kserve_v2.front.codecs.plain_outputs import dumps, nested
from kserve_v2.front.codecs.v2_requests import read_parameters
from kserve_v2.front.http import schemas
from kserve_v2.front.http.conversation import Conversation
from kserve_v2.front.http.routing import Routes, json_reply, model_of, read_object, readiness
from kserve_v2.protocol.errors import InvalidRequest, Unsupported, quoted
from kserve_v2.protocol.messages import InferRequest, InferResponse

_MODEL = "/v1/models/{name}"
_VERSION = _MODEL + "/versions/{version}"


class _Predict(Conversation):
    can_stream = False
    document: dict[str, Any]

    def read(self, model: ServedModel) -> InferRequest:
        document, self.document = self.document, {}
        signature = model.signature
        given: Any = document.get("inputs")
        given = document.get("instances") if given is None else given
        parameters = read_parameters(document, "the request", model.dialect.free_parameters)
        # Such a model declares no tensors, but can be told that its inputs are a table's columns.
        table_type = model.dialect.columns_content_type
        if is_record(given):
            inputs, is_named = from_columns(given, signature), True
        elif type(given) is list:
            inputs = from_rows(given, signature, is_table=bool(table_type))
            is_named = is_record(given[0])
        else:
            raise InvalidRequest(
                f'send "instances", a list of rows, or "inputs"; got {quoted(given)}'
            )
        if (
            table_type
            and (is_named or len(inputs) > 1)
            and all(a.ndim == 1 for a in inputs.values())
        ):
            parameters.setdefault("content_type", table_type)
        # One instance may have been the whole of each tensor, for a model that has no rows.
        self._was_unwrapped = (
            type(given) is list
            and len(given) == 1
            and any(array.shape[:1] != (1,) for array in inputs.values())
            and not (is_named or table_type)
        )
        return InferRequest(
            "", parameters, inputs, (), {}, {}, [], bytes_were_text=not _has_b64(given)
        )

    def write(self, response: InferResponse) -> bytes:
        arrays = response.outputs or {}
        if self._was_unwrapped:
            arrays = {name: array[None] for name, array in arrays.items()}
        outputs = {name: nested(name, array, self._dialect) for name, array in arrays.items()}
        row_counts = {array.shape[:1] for array in arrays.values()}
        if len(outputs) == 1:
            (predictions,) = outputs.values()
        elif len(row_counts) == 1 and row_counts != {()}:
            rows = zip(*outputs.values(), strict=True)
            predictions = [dict(zip(outputs, row, strict=True)) for row in rows]
        else:
            predictions = outputs
        return dumps({"predictions": predictions})


def _has_b64(value: Any) -> bool:
    """Going by the first row."""
    while type(value) is list and value:
        value = value[0]
    if is_record(value):
        return any(_has_b64(each) for each in value.values() if not is_record(each))
    return type(value) is dict


def add_v1_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/", schemas.Alive)
    async def alive(request: Request) -> Response:
        return json_reply({"status": "alive"})

    @routes.add("GET", "/v1/models", schemas.ModelList)
    async def list_models_v1(request: Request) -> Response:
        return json_reply({"models": service.catalog.names()})

    @routes.add("POST", _MODEL + ":predict", schemas.Predictions, schemas.Instances)
    @routes.add("POST", _VERSION + ":predict", schemas.Predictions, schemas.Instances)
    async def predict(request: Request) -> Response:
        conversation = _Predict(service, request, *model_of(request))
        conversation.document = await read_object(request, service)
        return conversation

    @routes.add("POST", _MODEL + ":explain", include_in_schema=False)
    async def explain(request: Request) -> Response:
        raise Unsupported("this server does not explain; give the InferenceService an explainer")

    @routes.add("GET", _MODEL, schemas.ModelReady)
    @routes.add("GET", _VERSION, schemas.ModelReady)
    async def model_ready_v1(request: Request) -> Response:
        name, version = model_of(request)
        ready = await service.is_model_ready(name, version)
        return readiness(ready, f"model {quoted(name)}", name=name)
