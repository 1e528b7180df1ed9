"""What a model may declare."""

import numpy as np
import pytest

from kserve_v2 import LoadError, TensorSpec
from kserve_v2.protocol.parameters import declare


@pytest.mark.parametrize("given", [["a"], {1: 1}, {"a": None}, {"a": [1]}, {"a": list}])
def test_a_parameter_that_the_protocol_cannot_carry_is_refused(given):
    with pytest.raises(LoadError, match="request_parameters"):
        declare(given)


def test_a_default_may_be_numpys():
    assert declare({"a": np.float32(0.5)}) == {"a": {"type": "number", "default": 0.5}}


def test_columns_must_fit_the_last_dimension():
    with pytest.raises(ValueError, match="2 columns do not fit"):
        TensorSpec("y", "FP32", [-1, 3], columns=["a", "b"])
