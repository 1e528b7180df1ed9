"""`mlserver_sklearn`: each output is the result of the estimator's method of that name."""

from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.frameworks.sklearn.files import read_estimator
from kserve_v2_adapters.frameworks.sklearn.model import as_array
from kserve_v2_adapters.servers.mlserver.interface import MLModel
from kserve_v2_adapters.servers.mlserver.interface.codecs import (
    NumpyCodec,
    NumpyRequestCodec,
    PandasCodec,
    StringCodec,
)
from kserve_v2_adapters.servers.mlserver.interface.errors import InferenceError
from kserve_v2_adapters.servers.mlserver.interface.types import (
    InferenceRequest,
    InferenceResponse,
    ResponseOutput,
)
from kserve_v2_adapters.servers.mlserver.runtimes._tabular import (
    as_bad_request,
    choose_outputs,
    model_file,
)

PREDICT_OUTPUT = "predict"
PREDICT_PROBA_OUTPUT = "predict_proba"
PREDICT_TRANSFORM = "transform"
VALID_OUTPUTS = [PREDICT_OUTPUT, PREDICT_PROBA_OUTPUT, PREDICT_TRANSFORM]
WELLKNOWN_MODEL_FILENAMES = ["model.joblib", "model.pickle", "model.pkl"]


class SKLearnModel(MLModel):
    """Its private methods have MLServer's names too, since subclasses call and replace them."""

    async def load(self) -> bool:
        self._model = read_estimator(await model_file(self._settings, WELLKNOWN_MODEL_FILENAMES))
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        outputs = self._get_model_outputs(self._check_request(payload))
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)

    def _check_request(self, payload: InferenceRequest) -> InferenceRequest:
        extra = (self._settings.parameters and self._settings.parameters.extra) or {}
        default = extra.get("predict_fn", PREDICT_OUTPUT)
        return choose_outputs(payload, self._model, VALID_OUTPUTS, default)

    def _get_model_outputs(self, payload: InferenceRequest) -> list[ResponseOutput]:
        features = self.decode_request(payload, default_codec=NumpyRequestCodec)
        wanted = payload.outputs or []
        outputs = []
        for output in wanted:
            method = getattr(self._model, output.name)
            # A text vectorizer that is handed numbers raises AttributeError.
            with as_bad_request(payload, AttributeError):
                result = method(features)
            if not PandasCodec.can_encode(result):
                if not (NumpyCodec.can_encode(result) or StringCodec.can_encode(result)):
                    result = as_array(output.name, result)
                outputs.append(self.encode(result, output, default_codec=NumpyCodec))
            elif len(wanted) == 1:
                outputs += PandasCodec.encode_outputs(result)
            else:
                raise InferenceError(
                    f"output {quoted(output.name)} is a table, with an output for each column; "
                    "ask for it alone"
                )
        return outputs
