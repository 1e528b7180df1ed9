"""A request whose form has been seen before decodes as it would if it were the first."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kserve_v2 import InvalidRequest, TensorSpec
from kserve_v2.front.codecs.v1 import decode_v1
from kserve_v2.front.codecs.v2_requests import decode_request
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import FormTable, Target

ONES = st.sampled_from([1, 1, 1, 1.0, True])
VALUES = st.sampled_from([0, 1, 1, 2, 2, 300, 1.5, 2.0, True, None, "NaN", "ab", [1], 1e39])
ROWS = st.lists(st.lists(VALUES, min_size=1, max_size=2) | st.just("ab"), min_size=1, max_size=2)
TENSORS = st.fixed_dictionaries(
    {
        "name": st.just("x"),
        "datatype": st.sampled_from(["FP32", "INT8"]),
        "shape": st.tuples(ONES, st.sampled_from([1, 2, -1])),
        "data": st.lists(VALUES, min_size=1, max_size=2) | ROWS | st.none(),
    }
)
PARAMETERS = st.dictionaries(st.just("p"), ONES | st.sampled_from([None, float("nan"), "1"]))
BODIES = {
    decode_request: st.fixed_dictionaries({"inputs": st.tuples(TENSORS), "parameters": PARAMETERS}),
    decode_v1: st.fixed_dictionaries({"instances": ROWS}),
}


def outcome(decode, document, target):
    try:
        request, _ = decode(json.dumps(document).encode(), {}, target)
    except InvalidRequest as error:
        return str(error)
    form = request.form
    return repr((request.inputs, form.inputs, form.parameters, request.bytes_were_text))


@pytest.mark.parametrize("decode", BODIES)
@settings(max_examples=30)
@given(st.data(), st.sampled_from(["FP32", "INT8", "BYTES"]), st.booleans(), st.booleans())
def test_earlier_requests_change_nothing(decode, data, datatype, is_checked, is_loose):
    signature = Signature("", (TensorSpec("x", datatype, [-1, -1]),), (), is_checked)
    dialect = Dialect(loose_shapes=is_loose)
    used = Target(signature, dialect)
    for document in data.draw(st.lists(BODIES[decode], min_size=8, max_size=16)):
        assert outcome(decode, document, used) == outcome(
            decode, document, Target(signature, dialect)
        )


def test_values_and_ids_are_no_part_of_a_form():
    target, forms = Target(Signature("", (), ())), set()
    for n in range(3):
        entry = {"name": "x", "datatype": "INT8", "shape": [1], "data": [n]}
        request, _ = decode_request(
            json.dumps({"id": str(n), "inputs": [entry]}).encode(), {}, target
        )
        assert (request.id, request.inputs["x"].tolist()) == (str(n), [n])
        forms.add(request.form)
    assert len(forms) == len(target.json_forms) == 1


def test_only_so_many_forms_are_kept():
    table = FormTable()
    for n in range(10_000):
        table.remember(n, n, 10)
    table.remember("large", 0, 1 << 20)
    assert len(table) <= 256
    assert "large" not in table
