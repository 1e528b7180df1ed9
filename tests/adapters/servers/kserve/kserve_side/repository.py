"""A script that starts with no model, and loads each from a file of its name."""

import os
from pathlib import Path

from kserve import Model, ModelRepository, ModelServer


class Constant(Model):
    def load(self):
        self.answer, self.ready = Path(__file__).with_name(f"{self.name}.txt").read_text(), True

    def predict(self, payload, headers=None):
        return {"predictions": [self.answer], "pid": os.getpid()}


class Files(ModelRepository):
    async def load(self, name):
        (model := Constant(name)).load()
        self.update(model)


ModelServer(registered_models=Files()).start([])
