import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kserve_v2.front.codecs.json_data import from_json
from kserve_v2.protocol.datatypes import Datatype, narrow_floats, narrow_integers
from protocol.samples import DTYPES, INTEGERS, TYPED_FIELDS


def test_the_table_has_the_protocols_types():
    table = {each.value: (each.dtype, each.grpc_field) for each in Datatype}
    assert table == {name: (np.dtype(DTYPES[name]), TYPED_FIELDS.get(name)) for name in DTYPES}


def by_casting(values, datatype):
    return narrow_floats(values, datatype)


def by_json(values, datatype):
    return from_json("x", datatype, values.shape, values.tolist())


@pytest.mark.parametrize("narrow", [by_casting, by_json])
@pytest.mark.parametrize(("datatype", "infinity"), [("FP16", 0x7C00), ("BF16", 0x7F80)])
@pytest.mark.parametrize("sign", [1, -1])
def test_every_16_bit_float_boundary_rounds_to_nearest_with_ties_to_even(
    narrow, datatype, infinity, sign
):
    bits = np.arange(infinity, dtype=np.uint16)
    exact = bits.view(DTYPES[datatype]).astype(np.float64)
    middle, lower, upper = (exact[:-1] + exact[1:]) / 2, bits[:-1], bits[1:]
    for values, expected in [
        (exact, bits),
        (np.nextafter(middle, 0), lower),
        (np.nextafter(middle, np.inf), upper),
        (middle, np.where(lower % 2, upper, lower)),
    ]:
        got = narrow(sign * values, Datatype[datatype]).view(np.uint16)
        assert np.array_equal(got, expected | np.uint16(0x8000 if sign < 0 else 0))


@pytest.mark.parametrize(("datatype", "value"), [("FP16", 65520), ("BF16", 3.4e38), ("FP32", 1e39)])
def test_a_finite_value_never_becomes_infinite(datatype, value):
    with pytest.raises(OverflowError):
        narrow_floats(np.array([np.nan, np.inf, -value]), Datatype[datatype])


@given(st.sampled_from(INTEGERS), st.sampled_from(INTEGERS), st.data())
def test_integers_keep_their_value_or_are_refused(source, target, data):
    have, room = np.iinfo(DTYPES[source]), np.iinfo(DTYPES[target])
    value = data.draw(st.integers(have.min, have.max) | st.sampled_from([have.min, have.max]))
    array = np.array([0, value], DTYPES[source])
    if room.min <= value <= room.max:
        assert narrow_integers(array, Datatype[target]).tolist() == [0, value]
    else:
        with pytest.raises(OverflowError):
            narrow_integers(array, Datatype[target])
