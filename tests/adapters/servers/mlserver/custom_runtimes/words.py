"""Streams a reply for each word of each request."""

from mlserver import MLModel
from mlserver.codecs import StringCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse


class Words(MLModel):
    async def predict(self, payload):
        return self._response(StringCodec.decode_input(payload.inputs[0])[0].split())

    async def predict_stream(self, payloads):
        async for payload in payloads:
            for word in StringCodec.decode_input(payload.inputs[0])[0].split():
                if word == "stop":
                    raise InferenceError("told to stop")
                yield self._response([word])

    def _response(self, words):
        output = StringCodec.encode_output(name="output", payload=words, use_bytes=True)
        return InferenceResponse(model_name=self.name, outputs=[output])
