import re

import pytest

from harness import ROOT
from kserve_v2 import TensorSpec
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tasks import TASKS, task_of


def signature(inputs, output, **more):
    specs = [TensorSpec(*each.split(), [-1]) for each in (*inputs, output)]
    return Signature("", tuple(specs[:-1]), (specs[-1],), **more)


def test_the_manual_has_the_signature_of_each_task():
    page = (ROOT / "docs/reference/tasks.md").read_text()
    for task in TASKS:
        row = rf"^\| `{task.name}` \|(.*)\| `(\w+)`, (\w+) "
        inputs, output, datatype = re.search(row, page, re.M).groups()
        assert all(f"`{name}`" in inputs for name in task.inputs)
        declared = signature([f"{name} BYTES" for name in task.inputs], f"{output} {datatype}")
        assert task_of(declared) == task


@pytest.mark.parametrize(
    "near_miss",
    [
        signature(["text INT64"], "embedding FP32"),
        signature(["text BYTES"], "embedding BYTES"),
        signature(["query BYTES"], "score FP32"),
        signature(["text BYTES"], "embedding FP32", streaming=True),
    ],
)
def test_a_near_miss_has_no_task(near_miss):
    assert task_of(near_miss) is None
