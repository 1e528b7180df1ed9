import pytest

from gates import GATED, held, rows
from harness import run, serve, write_model

PADDED = 'pad_inputs = {x = 7}\npad_to_multiple = 4\ntrim_outputs = ["y"]'


def test_lengths_of_one_bucket_merge_and_each_gets_its_own_length_back(tmp_path):
    with serve(write_model(tmp_path / "m", GATED, PADDED)) as server:
        with held(server, "m", tmp_path) as hold:
            calls = {width: hold.queue(rows(width, width=width)) for width in (1, 3, 4, 5)}
        answers = {width: call.result().data for width, call in calls.items()}
    assert all(answer["y"] == [2 * width] * width for width, answer in answers.items())
    assert [answer["batch"] for answer in answers.values()] == [[3], [3], [3], [1]]


@pytest.mark.parametrize(
    "toml", ["pad_inputs = {z = 0}", "pad_inputs = {x = 0.5}", 'trim_outputs = ["z"]']
)
def test_padding_that_cannot_work_fails_the_load(tmp_path, toml):
    result = run("check", write_model(tmp_path / "m", GATED, toml))
    assert (result.returncode, toml.split()[0] in result.stdout) == (1, True)
