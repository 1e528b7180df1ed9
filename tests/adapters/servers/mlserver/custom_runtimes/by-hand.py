"""Reads and builds tensors by hand, with headers, errors, metrics and routes."""

import json
import sys
from pathlib import Path

import mlserver
from fastapi import HTTPException, Request, Response
from mlserver import types
from mlserver.batching import BatchedRequests
from mlserver.errors import InferenceError, MLServerError
from mlserver.handlers import custom_handler
from mlserver.logging import logger
from mlserver.rest.responses import Response as JsonResponse
from mlserver.utils import get_model_uri
from pydantic import BaseModel


class Order(BaseModel):
    count: int
    note: str | None = None


class ByHand(mlserver.MLModel):
    async def load(self) -> bool:
        self._greeting = Path(await get_model_uri(self._settings, ["greeting.txt"])).read_text()
        self.outputs = [types.MetadataTensor(name="seen", datatype="BYTES", shape=[-1])]
        mlserver.register("inputs_seen", "Inputs in a request.")
        logger.info("the greeting is loaded")
        self.ready = True
        return self.ready

    async def predict(self, payload: types.InferenceRequest) -> types.InferenceResponse:
        mlserver.log(inputs_seen=len(payload.inputs))
        options = payload.parameters.model_dump()
        headers = options.pop("headers")
        if options.get("fail") == "crash":
            raise KeyError("lost")
        if options.get("fail") == "inference":
            raise InferenceError("that will not do")
        if "fail" in options:
            raise MLServerError("chosen status", options["fail"])
        if "reply" in options:
            output = types.ResponseOutput(name="y", **json.loads(options["reply"]))
            return types.InferenceResponse(model_name=self.name, outputs=[output])
        seen = {
            "greeting": self._greeting,
            "options": options,
            "headers": {k: v for k, v in headers.items() if k.startswith(("x-", "Ce-", "auth"))},
            "inputs": [
                [each.shape, each.datatype, repr(list(each.data))] for each in payload.inputs
            ],
        }
        text = json.dumps(seen, sort_keys=True).encode()
        return types.InferenceResponse(
            id="ignored",
            model_name=self.name,
            parameters=types.Parameters(headers={"X-Answer": "42"}, count=len(payload.inputs)),
            outputs=[
                types.ResponseOutput(name="seen", shape=[len(text)], datatype="BYTES", data=[text])
            ],
        )

    @custom_handler(rest_path="/orders/{shop}")
    async def order(self, shop: str, order: Order, times: int = 1) -> Order:
        if shop == "closed":
            raise MLServerError("the shop is closed", 409)
        if shop == "gone":
            raise HTTPException(410, "the shop is gone")
        return Order(count=order.count * times)

    @custom_handler(rest_path="/reversed", rest_method="PUT")
    async def reverse(self, request: Request) -> Response:
        headers = {"x-echo": request.headers["x-echo"]}
        return Response((await request.body())[::-1], 201, headers, "application/octet-stream")

    @custom_handler(rest_path="/sums")
    async def sums(self, payload: types.InferenceRequest) -> types.InferenceResponse:
        total = sum(payload.inputs[0].data)
        output = types.ResponseOutput(name="sum", shape=[1], datatype="FP64", data=[total])
        return types.InferenceResponse(model_name=self.name, outputs=[output])

    @custom_handler(rest_path="/joined")
    async def joined(self, payloads: list[types.InferenceRequest]) -> JsonResponse:
        batch = BatchedRequests({str(index): each for index, each in enumerate(payloads)})
        (whole,) = batch.merged_request.inputs
        output = types.ResponseOutput(**whole.model_dump())
        parts = batch.split_response(types.InferenceResponse(model_name="m", outputs=[output]))
        rows = [
            [each.id, each.outputs[0].shape, [*each.outputs[0].data]] for each in parts.values()
        ]
        return JsonResponse({"shape": whole.shape, "data": [*whole.data], "parts": rows})

    @custom_handler(rest_path="/modules", rest_method="GET")
    async def modules(self) -> list[str]:
        return list(sys.modules)
