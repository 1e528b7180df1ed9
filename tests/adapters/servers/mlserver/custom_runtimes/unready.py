from mlserver import MLModel


class Unready(MLModel):
    async def load(self):
        return False
