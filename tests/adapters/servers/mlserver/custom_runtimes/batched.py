"""Says what was in each call. A gate holds one call, so that others gather behind it."""

import asyncio
from pathlib import Path

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse, Parameters


class Batched(MLModel):
    async def predict(self, payload):
        options = payload.parameters
        if gate := getattr(options, "gate", None):
            Path(gate).touch()
            while Path(gate).exists():
                await asyncio.sleep(0.005)
        x = self.decode(payload.inputs[0], default_codec=NumpyCodec)
        if (x < 0).any():
            raise InferenceError(f"{x.min()} is negative")
        values = {
            "scaled": x * getattr(options, "scale", 1),
            "sums": x.sum(axis=1),
            "total": np.array([x.sum()]),
        }
        names = [output.name for output in payload.outputs or []] or ["scaled"]
        headers = " ".join(sorted(name for name in options.headers if name.startswith("x-")))
        return InferenceResponse(
            model_name=self.name,
            parameters=Parameters(rows=len(x), seen_headers=headers),
            outputs=[NumpyCodec.encode_output(name, values[name]) for name in names],
        )
