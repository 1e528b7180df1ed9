import itertools
import time

import numpy as np

from kserve_v2_adapters.common.batch_probe import MOST_ROWS, judge


def probed(model=None):
    """The verdict on a model that doubles, and the size of each call that it got."""
    calls = []

    def run(inputs):
        calls.append(len(inputs["x"]))
        return {"y": inputs["x"] * 2}

    def sample(rng, turn):
        return {"x": rng.normal(size=(1, 3)).astype(np.float32)}

    return judge(run, [sample], model=model), calls


def test_a_slow_machine_gets_the_same_samples_and_verdict(monkeypatch):
    quick = probed()
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", itertools.count(step=60).__next__)
        slow = probed()
    assert slow == quick and slow[0].limit == MOST_ROWS


def test_a_model_with_large_weights_gets_fewer_samples(tmp_path):
    (file := tmp_path / "model.onnx").touch()
    assert probed(file) == probed()
    with (tmp_path / "model.onnx.data").open("wb") as weights:
        weights.truncate(1 << 30)
    verdict, calls = probed(file)
    assert verdict.limit == MOST_ROWS and calls.count(1) == 4
