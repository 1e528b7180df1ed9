"""`generate` and its streams. A body shaped for `infer` gets replies of that shape."""

from typing import Any

from fastapi import Request, Response

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.generate import decode_flat, encode_flat
from kserve_v2.front.codecs.v2_requests import decode_document
from kserve_v2.front.codecs.v2_responses import encode_response
from kserve_v2.front.http import schemas
from kserve_v2.front.http.conversation import Conversation
from kserve_v2.front.http.routing import MODEL, Routes, model_of, read_object
from kserve_v2.protocol.messages import InferRequest, InferResponse

_EVENTS = {200: {"description": "An event for each reply", "content": {"text/event-stream": {}}}}


class _Generate(Conversation):
    document: dict[str, Any]

    def read(self, model: ServedModel) -> InferRequest:
        document, self.document = self.document, {}
        tensors = document.get("inputs")
        self._flat = not (type(tensors) is list and tensors and type(tensors[0]) is dict)
        if self._flat:
            return decode_flat(
                document, model.signature, model.description.settings.max_batch_size > 0
            )
        return decode_document(document, None, model.dialect)[0]

    def write(self, response: InferResponse) -> bytes:
        if self._flat:
            return encode_flat(response, self._dialect)
        return encode_response(response, {}, self._dialect)[0]


def add_generate_routes(routes: Routes, service: Service) -> None:
    async def converse(request: Request, as_events: bool) -> Response:
        conversation = _Generate(service, request, *model_of(request), as_events)
        conversation.document = await read_object(request, service)
        return conversation

    @routes.add("POST", MODEL + "/generate", schemas.GenerateResponse, schemas.GenerateRequest)
    async def generate(request: Request) -> Response:
        return await converse(request, False)

    @routes.add(
        "POST", MODEL + "/generate_stream", None, schemas.GenerateRequest, responses=_EVENTS
    )
    @routes.add("POST", MODEL + "/infer_stream", None, schemas.InferenceRequest, responses=_EVENTS)
    async def generate_stream(request: Request) -> Response:
        return await converse(request, True)
