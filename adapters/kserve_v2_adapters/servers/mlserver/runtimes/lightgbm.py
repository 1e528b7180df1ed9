"""`mlserver_lightgbm`: one output, which for a classifier holds probabilities."""

from kserve_v2_adapters.frameworks.lightgbm.model import read_booster
from kserve_v2_adapters.servers.mlserver.interface import MLModel
from kserve_v2_adapters.servers.mlserver.interface.codecs import NumpyCodec, NumpyRequestCodec
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest, InferenceResponse
from kserve_v2_adapters.servers.mlserver.runtimes._tabular import as_bad_request, model_file

WELLKNOWN_MODEL_FILENAMES = ["model.bst"]


class LightGBMModel(MLModel):
    async def load(self) -> bool:
        self._model = read_booster(await model_file(self._settings, WELLKNOWN_MODEL_FILENAMES))
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        from lightgbm.basic import LightGBMError

        features = self.decode_request(payload, default_codec=NumpyRequestCodec)
        with as_bad_request(payload, LightGBMError):
            scores = self._model.predict(features)
        outputs = [NumpyCodec.encode_output("predict", scores)]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)
