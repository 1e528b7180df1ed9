import bentoml
from bentoml import api as endpoint


@bentoml.service
class Scaler:
    @bentoml.on_startup
    async def prepare(self):
        self.factor = 3

    @bentoml.api
    def scale(self, value: float) -> float:
        return value * self.factor


class Counting:
    count = 0

    @endpoint
    def bump(self, by: int = 1) -> int:
        self.count += by
        return self.count
