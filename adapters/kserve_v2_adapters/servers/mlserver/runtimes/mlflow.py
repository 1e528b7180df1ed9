"""`mlserver_mlflow`: a pyfunc model, with the routes of MLflow's own scoring server."""

from pathlib import Path
from typing import Any

from fastapi import Request, Response

from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.frameworks.mlflow.files import (
    call_pyfunc,
    fetch_pyfunc,
    import_mlflow,
    read_pyfunc,
)
from kserve_v2_adapters.frameworks.mlflow.inputs import NESTED, column_type, specs_of
from kserve_v2_adapters.frameworks.mlflow.outputs import to_tensors
from kserve_v2_adapters.servers.mlserver.interface import MLModel, codecs
from kserve_v2_adapters.servers.mlserver.interface.errors import InferenceError
from kserve_v2_adapters.servers.mlserver.interface.handlers import custom_handler
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelParameters
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataTensor,
    Parameters,
)
from kserve_v2_adapters.servers.mlserver.interface.utils import get_model_uri

_OWN_CODE_LOADERS = ("mlflow.pyfunc.model", "mlflow.pyfunc.loaders.code_model")
_CONTENT_TYPES = {"string": "str", "binary": "base64", "datetime": "datetime", NESTED: "pd_json"}


@codecs.register_request_codec
class TensorDictCodec(codecs.RequestCodec):
    """The content type `dict`: arrays by name."""

    ContentType = "dict"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return isinstance(payload, dict) and all(
            map(codecs.NumpyCodec.can_encode, payload.values())
        )

    @classmethod
    def encode_request(cls, payload: Any, **kwargs: Any) -> InferenceRequest:
        inputs = [codecs.NumpyCodec.encode_input(*each, **kwargs) for each in payload.items()]
        return InferenceRequest(inputs=inputs, parameters=Parameters(content_type=cls.ContentType))

    @classmethod
    def decode_request(cls, request: InferenceRequest) -> Any:
        return {each.name: codecs.get_decoded_or_raw(each) for each in request.inputs}

    @classmethod
    def encode_response(
        cls, model_name: str, payload: Any, model_version: str | None = None, **kwargs: Any
    ) -> InferenceResponse:
        return InferenceResponse(
            model_name=model_name,
            model_version=model_version,
            parameters=Parameters(content_type=cls.ContentType),
            outputs=[codecs.NumpyCodec.encode_output(*each, **kwargs) for each in payload.items()],
        )

    @classmethod
    def decode_response(cls, response: InferenceResponse) -> Any:
        return {each.name: codecs.NumpyCodec.decode_output(each) for each in response.outputs}


class MLflowRuntime(MLModel):
    async def load(self) -> bool:
        uri = await get_model_uri(self._settings)
        self._model = read_pyfunc(Path(uri)) if Path(uri).exists() else fetch_pyfunc(uri)
        self._signature = self._model.metadata.signature
        self._input_schema = self._model.metadata.get_input_schema()
        self._sync_metadata()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        # With no content type, a model of the user's own code is handed the request itself.
        is_own_code = self._model.loader_module in _OWN_CODE_LOADERS
        data = self.decode_request(payload, None if is_own_code else codecs.NumpyRequestCodec)
        params = payload.parameters.model_extra if payload.parameters else None
        result = call_pyfunc(self._model, data, params)
        if response := codecs.encode_inference_response(result, self._settings):
            return response
        return TensorDictCodec.encode_response(
            self.name, to_tensors(result, "output-1"), self.version
        )

    @custom_handler(rest_path="/invocations")
    async def invocations(self, request: Request) -> Response:
        from mlflow.exceptions import MlflowException
        from mlflow.pyfunc import scoring_server

        content_type = request.headers.get("content-type", "")
        try:
            body = (await request.body()).decode()
            reply = scoring_server.invocations(body, content_type, self._model, self._input_schema)
        except (MlflowException, ValueError, TypeError) as error:
            # MLflow quotes the whole input before it says what is wrong.
            raise InferenceError(summary(str(error).rpartition("'. Error: ")[2], 600)) from None
        if reply.status != 200:
            raise InferenceError(summary(reply.response))
        return Response(reply.response, media_type=reply.mimetype)

    @custom_handler(rest_path="/ping", rest_method="GET")
    async def ping(self) -> str:
        return "\n"

    @custom_handler(rest_path="/health", rest_method="GET")
    async def health(self) -> str:
        return "\n"

    @custom_handler(rest_path="/version", rest_method="GET")
    async def mlflow_version(self) -> str:
        return str(import_mlflow().__version__)

    def _sync_metadata(self) -> None:
        """The signature replaces what the settings say."""
        if outputs := self._model.metadata.get_output_schema():
            self.outputs = _described(outputs, "output")
        if not (inputs := self._input_schema):
            return
        self.inputs = _described(inputs, "input")
        parameters = self._settings.parameters = self._settings.parameters or ModelParameters()
        if inputs.is_tensor_spec():
            parameters.content_type = "dict" if inputs.has_input_names() else "np"
        else:
            parameters.content_type = "pd"


def _described(schema: Any, side: str) -> list[MetadataTensor]:
    has_tensors = schema.is_tensor_spec()
    return [
        MetadataTensor(
            name=spec.name if entry.name else f"{side}-{index}",
            datatype=spec.datatype.value,
            shape=list(spec.shape) if has_tensors else [-1, 1],
            parameters=Parameters(
                content_type="np" if has_tensors else _CONTENT_TYPES.get(column_type(entry), "np")
            ),
        )
        for index, (entry, spec) in enumerate(
            zip(schema.inputs, specs_of(schema, side), strict=True)
        )
    ]
