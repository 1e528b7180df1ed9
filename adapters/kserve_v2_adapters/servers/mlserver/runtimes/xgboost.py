"""`mlserver_xgboost`: the model runs in the scikit-learn class that saved it."""

from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.frameworks.xgboost.model import read_booster, saved_as
from kserve_v2_adapters.servers.mlserver.interface import MLModel
from kserve_v2_adapters.servers.mlserver.interface.codecs import NumpyCodec, NumpyRequestCodec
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
VALID_OUTPUTS = [PREDICT_OUTPUT, PREDICT_PROBA_OUTPUT]
WELLKNOWN_MODEL_FILENAMES = ["model.bst", "model.json", "model.ubj"]
_CLASSES = {"classifier": "XGBClassifier", "ranker": "XGBRanker"}


class XGBoostModel(MLModel):
    """Its private methods have MLServer's names too, since subclasses call and replace them."""

    async def load(self) -> bool:
        file = await model_file(self._settings, WELLKNOWN_MODEL_FILENAMES)
        # A bare booster is a regressor, so its `predict` gives the objective's own output.
        name = _CLASSES.get(saved_as(read_booster(file)), "XGBRegressor")
        require("sklearn", extra="sklearn", packages="scikit-learn")
        import xgboost

        self._model = getattr(xgboost, name)()
        self._model.load_model(bytearray(file.read_bytes()))
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        outputs = self._get_model_outputs(self._check_request(payload))
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)

    def _check_request(self, payload: InferenceRequest) -> InferenceRequest:
        return choose_outputs(payload, self._model, VALID_OUTPUTS, PREDICT_OUTPUT)

    def _get_model_outputs(self, payload: InferenceRequest) -> list[ResponseOutput]:
        features = self.decode_request(payload, default_codec=NumpyRequestCodec)
        outputs = []
        for output in payload.outputs or ():
            with as_bad_request(payload):
                result = getattr(self._model, output.name)(features)
            outputs.append(self.encode(result, output, default_codec=NumpyCodec))
        return outputs
