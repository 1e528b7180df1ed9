"""decode_args, with the older spelling of hints that MLServer needs."""
# ruff: noqa: UP006, UP035, UP045

from typing import List, Optional, Tuple

import numpy as np
import pandas as pd
from mlserver import MLModel
from mlserver.codecs import decode_args


class Typed(MLModel):
    async def load(self):  # Many runtimes return nothing here.
        self.scale = self.settings.parameters.extra["scale"]

    @decode_args
    async def predict(
        self, x: np.ndarray, words: Optional[List[str]] = None, rest: Optional[pd.DataFrame] = None
    ) -> Tuple[np.ndarray, List[str], pd.DataFrame]:
        table = pd.DataFrame() if rest is None else rest * self.scale
        return x * self.scale, [word.upper() for word in words or ["none"]], table
