"""The class that a runtime derives from."""

from collections.abc import AsyncIterator
from typing import Any

from kserve_v2_adapters.servers.mlserver.interface import codecs
from kserve_v2_adapters.servers.mlserver.interface.codecs.errors import CodecNotFound
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataModelResponse,
    MetadataTensor,
    Parameters,
    RequestInput,
    RequestOutput,
    ResponseOutput,
)


class MLModel:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._inputs_index = _by_name(settings.inputs)
        self._outputs_index = _by_name(settings.outputs)
        self.ready = False

    async def load(self) -> bool:
        """Get ready to serve. The result becomes `ready`."""
        return True

    async def unload(self) -> bool:
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        raise NotImplementedError(f"{type(self).__name__} must define predict(payload)")

    async def predict_stream(
        self, payloads: AsyncIterator[InferenceRequest]
    ) -> AsyncIterator[InferenceResponse]:
        yield await self.predict(await anext(payloads))

    async def metadata(self) -> MetadataModelResponse:
        settings = self._settings
        parameters = settings.parameters
        return MetadataModelResponse(
            name=self.name,
            versions=settings.versions,
            platform=settings.platform,
            inputs=settings.inputs,
            outputs=settings.outputs,
            parameters=Parameters(content_type=parameters.content_type) if parameters else None,
        )

    @property
    def settings(self) -> ModelSettings:
        return self._settings

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def version(self) -> str | None:
        return self._settings.version

    @property
    def inputs(self) -> list[MetadataTensor]:
        return self._settings.inputs

    @inputs.setter
    def inputs(self, tensors: list[MetadataTensor]) -> None:
        self._settings.inputs, self._inputs_index = tensors, _by_name(tensors)

    @property
    def outputs(self) -> list[MetadataTensor]:
        return self._settings.outputs

    @outputs.setter
    def outputs(self, tensors: list[MetadataTensor]) -> None:
        self._settings.outputs, self._outputs_index = tensors, _by_name(tensors)

    def decode(
        self, request_input: RequestInput, default_codec: codecs.InputCodecLike | None = None
    ) -> Any:
        """By the input's content type, else the settings', else `default_codec`, else as it is."""
        codecs.decode_request_input(request_input, self._inputs_index)
        if default_codec and not codecs.has_decoded(request_input):
            return default_codec.decode_input(request_input)
        return codecs.get_decoded_or_raw(request_input)

    def decode_request(
        self,
        inference_request: InferenceRequest,
        default_codec: codecs.RequestCodecLike | None = None,
    ) -> Any:
        """As `decode`, for the whole request."""
        codecs.decode_inference_request(inference_request, self._settings, self._inputs_index)
        if default_codec and not codecs.has_decoded(inference_request):
            return default_codec.decode_request(inference_request)
        return codecs.get_decoded_or_raw(inference_request)

    def encode(
        self,
        payload: Any,
        request_output: RequestOutput,
        default_codec: codecs.InputCodecLike | None = None,
    ) -> ResponseOutput:
        """By the output's content type, else the value's type, else `default_codec`."""
        if output := codecs.encode_response_output(payload, request_output, self._outputs_index):
            return output
        if not default_codec:
            raise CodecNotFound(request_output.name, type(payload).__name__)
        return default_codec.encode_output(request_output.name, payload)

    def encode_response(
        self, payload: Any, default_codec: codecs.RequestCodecLike | None = None
    ) -> InferenceResponse:
        """By the value's type, else `default_codec`."""
        if response := codecs.encode_inference_response(payload, self._settings):
            return response
        if not default_codec:
            raise CodecNotFound(payload_type=type(payload).__name__, is_request=True)
        return default_codec.encode_response(self.name, payload, self.version)


def _by_name(tensors: list[MetadataTensor] | None) -> dict[str, MetadataTensor]:
    return {tensor.name: tensor for tensor in tensors or ()}
