"""Decodes by content type, says what it got, and encodes it again."""

import json

from mlserver import MLModel
from mlserver.codecs import InputCodec, register_input_codec
from mlserver.codecs.string import StringCodec
from mlserver.types import InferenceResponse, Parameters, RequestOutput


@register_input_codec
class Shouting(InputCodec):
    ContentType = "shout"

    @classmethod
    def decode_input(cls, request_input):
        return [text.upper() for text in StringCodec.decode_input(request_input)]


class Content(MLModel):
    async def predict(self, payload):
        decoded = self.decode_request(payload)
        if decoded is not payload:
            response = self.encode_response(decoded)
            response.parameters.seen = type(decoded).__name__
            return response
        values = {each.name: self.decode(each) for each in payload.inputs}
        wanted = payload.outputs or [RequestOutput(name=name) for name in values]
        return InferenceResponse(
            model_name=self.name,
            model_version=self.version,
            parameters=Parameters(seen=json.dumps([repr(each) for each in values.values()])),
            outputs=[self.encode(values[output.name], output) for output in wanted],
        )
