"""A reply as CSV reads back, in pandas, as the outputs that it was written from."""

import io

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

from kserve_v2.front.codecs.reply_table import write_csv
from kserve_v2.protocol.specs import Signature

NUMBERS = ["?", "i1", "i8", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]


def made_up(rng, dtype, shape):
    """Any bits at all, so NaN, infinities and the extremes are among them."""
    if dtype == "?":
        return rng.random(shape) < 0.5
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.bytes(size), dtype).reshape(shape)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(12))
def test_every_value_comes_back_in_its_row(seed):
    rng = np.random.default_rng(seed)
    rows, rest = rng.choice([1, 3, 400]), [(), (1,), (2, 3)][seed % 3]
    numbers = {f"n{i}": made_up(rng, each, (rows, *rest)) for i, each in enumerate(NUMBERS)}
    texts = ["a" + "".join(rng.choice(list('é,;" \r\n='), 3)) for _ in range(rows)]
    outputs = numbers | {"text": np.array([each.encode() for each in texts], object)}
    body = write_csv(outputs, (("x", None, (rows, 4)),), Signature("", (), ()))
    body = body if type(body) is bytes else b"".join(body)
    table = pd.read_csv(io.BytesIO(body), dtype=str)
    assert table["text"].tolist() == texts
    for name, array in numbers.items():
        cells = table.filter(regex=f"^{name}").to_numpy(object)
        found = cells == "True" if array.dtype == bool else cells
        exact = array.astype("f4") if array.itemsize == 2 else array
        np.testing.assert_array_equal(found.astype(exact.dtype), exact.reshape(rows, -1))
