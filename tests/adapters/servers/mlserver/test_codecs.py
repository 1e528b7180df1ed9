from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from kserve_v2 import Datatype
from kserve_v2_adapters.servers.mlserver.interface import codecs, types

NUMBERS = st.sampled_from([Datatype[name].dtype for name in types.Datatype if name != "BYTES"])


def through_json(request):
    return types.InferenceRequest.model_validate_json(request.model_dump_json())


def finite(dtype, shape):
    """JSON has NaN, as null, but no infinity."""
    return arrays.arrays(dtype, shape, elements={"allow_infinity": False})


@given(finite(NUMBERS, arrays.array_shapes(min_side=0, max_side=4)))
def test_an_array_survives_with_or_without_json(array):
    request = codecs.NumpyRequestCodec.encode_request(array)
    expected = array[:, None] if array.ndim == 1 else array
    np.testing.assert_array_equal(codecs.decode_inference_request(request), expected, strict=True)
    decoded = codecs.decode_inference_request(through_json(request))
    np.testing.assert_array_equal(decoded, expected, strict=True)


@pytest.mark.parametrize(
    ("codec", "elements"),
    [
        (codecs.StringCodec, st.text()),
        (codecs.Base64Codec, st.binary()),
        (codecs.DatetimeCodec, st.datetimes(timezones=st.none() | st.just(UTC))),
    ],
)
@given(data=st.data(), use_bytes=st.booleans())
def test_a_list_survives_json(codec, elements, data, use_bytes):
    values = data.draw(st.lists(elements, max_size=4))
    tensor = codec.encode_input("x", values, use_bytes=use_bytes)
    assert tensor.shape == [len(values), 1]
    assert all(isinstance(each, bytes if use_bytes else str) for each in tensor.data)
    assert codecs.decode_request_input(tensor) == values
    (arrived,) = through_json(types.InferenceRequest(inputs=[tensor])).inputs
    assert codecs.decode_request_input(arrived) == values


@given(st.data(), st.integers(1, 4))
def test_a_dataframe_survives_json(data, rows):
    def column(cells):
        return data.draw(st.lists(cells, min_size=rows, max_size=rows))

    frame = pd.DataFrame(
        {
            "number": data.draw(finite(NUMBERS, rows)),
            "text": column(st.text()),
            "nested": column(st.lists(st.integers(), max_size=2)),
            "time": column(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1))),
        }
    )
    request = through_json(codecs.PandasCodec.encode_request(frame))
    pd.testing.assert_frame_equal(codecs.decode_inference_request(request), frame)


def test_numbers_pass_through_the_codecs_without_becoming_lists():
    frame = pd.DataFrame({"a": [1.5, np.nan], "b": np.array([1, 2], np.int8)})
    request = codecs.PandasCodec.encode_request(frame)
    pd.testing.assert_frame_equal(codecs.decode_inference_request(request), frame)
    assert codecs.NumpyCodec.decode_input(request.inputs[1]).tolist() == [[1], [2]]
    assert [each.data.array.dtype for each in request.inputs] == [np.float64, np.int8]


def test_a_change_to_the_list_is_seen_by_the_codec():
    tensor = codecs.NumpyCodec.encode_input("x", np.array([1, 2]))
    tensor.data.root[0] = 9
    assert codecs.NumpyCodec.decode_input(tensor).tolist() == [[9], [2]]


def test_an_encoded_array_may_be_reused():
    array = np.array([1, 2])
    output = codecs.NumpyCodec.encode_output("y", array)
    array[:] = 0
    assert list(output.data) == [1, 2]
