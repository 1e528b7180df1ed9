"""Each kind of call, read and answered by KServe's own `DataPlane`, so that nothing differs."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from kserve_v2 import Datatype, InvalidRequest, Request
from kserve_v2_adapters.common.tensors import as_text, quoted, summary
from kserve_v2_adapters.servers.kserve.scripts import replies


@dataclass(slots=True, eq=False)
class Call:
    plane: Any
    name: str
    request: Request
    headers: dict[str, str]

    @property
    def body(self) -> bytes:
        body: bytes = self.request.inputs["body"][0]
        return body

    async def predict(self) -> None:
        payload, event = self.plane.decode(self.body, self.headers)
        result, headers = await self.plane.infer(self.name, payload, self.headers)
        await self.answer(result, headers, event)

    async def explain(self) -> None:
        payload, event = self.plane.decode(self.body, self.headers)
        result, headers = await self.plane.explain(self.name, payload, dict(self.headers))
        # KServe sends the request's headers back, even its credentials.
        own = {name: value for name, value in headers.items() if self.headers.get(name) != value}
        await self.answer(result, own, event)

    async def answer(self, result: Any, headers: dict[str, str], event: dict[str, Any]) -> None:
        result, more = self.plane.encode(self.name, result, self.headers, event)
        if isinstance(result, AsyncIterator):
            await replies.stream(self.request, result)
        else:
            replies.send(self.request, result, headers | more)

    async def infer(self) -> None:
        from kserve.protocol.rest.v2_datamodels import InferenceRequest, InferenceResponse

        is_binary = "inference-header-content-length" in self.headers
        try:
            given = self.body if is_binary else InferenceRequest.model_validate_json(self.body)
            payload, _ = self.plane.decode(given, self.headers, "v2", self.name)
        except (ValueError, LookupError, TypeError) as error:
            raise InvalidRequest(f"the body is not a v2 request: {_fault(error)}") from None
        result, headers = await self.plane.infer(self.name, payload, self.headers)
        result, more = self.plane.encode(self.name, result, self.headers, {})
        headers = {k: v for k, v in (headers | more).items() if k.lower() != "content-type"}
        if not isinstance(result, bytes):
            result = InferenceResponse.model_validate(result).model_dump_json()
            headers["content-type"] = replies.JSON
        replies.send(self.request, result, headers)

    async def infer_over_grpc(self) -> None:
        from kserve import InferRequest, InferResponse
        from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
        from kserve.protocol.grpc.servicer import InferenceServicer

        message = messages.ModelInferRequest.FromString(self.body)
        InferenceServicer.validate_grpc_request(message)
        result, _ = await self.plane.infer(self.name, InferRequest.from_grpc(message), self.headers)
        if isinstance(result, InferResponse):
            result = result.to_grpc()
        elif not isinstance(result, messages.ModelInferResponse):
            fields = {key: result[key] for key in ("id", "model_name", "outputs")}
            result = messages.ModelInferResponse(**fields)
        self.request.send({"body": [result.SerializeToString()]})

    async def infer_tensors(self) -> None:
        """For the calls that KServe does not have, such as an ensemble's or another model's."""
        from kserve import InferInput, InferRequest, InferResponse

        request, inputs = self.request, []
        for name, array in request.inputs.items():
            values = (
                as_text(name, array) if request.bytes_were_text and array.dtype.hasobject else array
            )
            datatype = Datatype.of(array.dtype).value
            inputs.append(InferInput(name, list(array.shape), datatype, values.ravel().tolist()))
        payload = InferRequest(self.name, inputs, request.id or None, parameters=request.parameters)
        result, _ = await self.plane.infer(self.name, payload, self.headers)
        if not isinstance(result, InferResponse):
            result = InferResponse.from_rest(result)
        outputs = {each.name: each.as_numpy() for each in result.outputs}
        for name in request.outputs:
            if name not in outputs:
                raise InvalidRequest(f"output {quoted(name)}: the model did not return it")
        request.send({name: outputs[name] for name in request.outputs} or outputs)


def _fault(error: Any) -> str:
    if not hasattr(error, "errors"):
        return summary(repr(error) if isinstance(error, KeyError) else error)
    first = error.errors()[0]  # pydantic's
    return summary(f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": "))
