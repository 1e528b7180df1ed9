"""`mlserver_catboost`: one output, which holds a classifier's labels."""

from kserve_v2_adapters.frameworks.catboost.model import read_model
from kserve_v2_adapters.servers.mlserver.interface import MLModel
from kserve_v2_adapters.servers.mlserver.interface.codecs import NumpyCodec, NumpyRequestCodec
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest, InferenceResponse
from kserve_v2_adapters.servers.mlserver.runtimes._tabular import as_bad_request, model_file

WELLKNOWN_MODEL_FILENAMES = ["model.cbm", "model.bin"]


class CatboostModel(MLModel):
    async def load(self) -> bool:
        file = await model_file(self._settings, WELLKNOWN_MODEL_FILENAMES)
        self._model = read_model(file, "CatBoostClassifier")
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        from catboost import CatBoostError

        features = self.decode_request(payload, default_codec=NumpyRequestCodec)
        with as_bad_request(payload, CatBoostError):
            labels = self._model.predict(features)
        outputs = [NumpyCodec.encode_output("predict", labels)]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)
