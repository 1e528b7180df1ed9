"""`/predictions`: everyday bodies in, and plain JSON out. It is also TorchServe's route."""

from functools import partial

from fastapi import Request, Response

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.plain_outputs import dumps, nested
from kserve_v2.front.codecs.uploaded_inputs import from_body
from kserve_v2.front.http import schemas
from kserve_v2.front.http.conversation import Conversation
from kserve_v2.front.http.model_routes import pass_unread
from kserve_v2.front.http.routing import Routes, json_reply, model_of, read_body
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors


class _Prediction(Conversation):
    can_stream = False
    inputs: Tensors

    def read(self, model: ServedModel) -> InferRequest:
        inputs, self.inputs = self.inputs, {}
        request = InferRequest("", {}, inputs, (), {}, {}, [])
        kind = dict(self._scope["headers"]).get(b"content-type", b"")
        request.bytes_were_text = b"json" in kind or b"csv" in kind
        is_table = request.bytes_were_text and all(each.ndim == 1 for each in inputs.values())
        if model.dialect.columns_content_type and is_table and len(inputs) > 1:
            request.parameters["content_type"] = model.dialect.columns_content_type
        return request

    def write(self, response: InferResponse) -> bytes:
        outputs = (response.outputs or {}).items()
        return dumps({name: nested(name, array, self._dialect) for name, array in outputs})


def add_prediction_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/ping", schemas.Alive)
    async def ping(request: Request) -> Response:
        """200 if the server is ready, and 503 if not."""
        for model in () if service.access else service.catalog:  # No key guards this route.
            if ("GET", "/ping") in model.description.http_routes:
                return await pass_unread(service, request, model.name, model.version)
        if await service.is_ready():
            return json_reply({"status": "Healthy"})
        return json_reply({"status": "Unhealthy", "error": "the server is not ready"}, 503)

    async def predictions(request: Request) -> Response:
        """Files, form fields, plain JSON, CSV or bare bytes. The reply is by output name."""
        name, version = model_of(request)
        model = service.catalog.find(name, version)
        if model.description.reads_predictions:
            return await pass_unread(service, request, name, version)
        content_type = request.headers.get("content-type", "")
        parse = partial(from_body, content_type=content_type, signature=model.signature)
        prediction = _Prediction(service, request, name, version)
        prediction.inputs = await read_body(request, service, parse)
        return prediction

    for method in ("POST", "PUT"):
        for path in ("/predictions/{name}", "/predictions/{name}/{version}"):
            routes.add(method, path, schemas.Outputs)(predictions)
