import pytest

from kserve_v2 import LoadError
from kserve_v2.engine.repository.model_toml import ModelToml, read_model_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = 'max_batch_size = 8\nvary_headers = ["X-A"]\n[options]\ncity = "Köln"\n'
    (tmp_path / "model.toml").write_text(text, encoding, newline=newline)
    settings = {"max_batch_size": 8, "vary_headers": ("x-a",)}
    assert read_model_toml(tmp_path) == ModelToml(None, settings, {"city": "Köln"})


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"max_batchsize = 8", 'unknown key "max_batchsize"; did you mean "max_batch_size"'),
        (b"[option]", 'did you mean "options"'),
        (b"instances = 0", "instances must be a whole number from 1, got 0"),
        (b"max_batch_size = true", "must be a whole number"),
        (b"timeout_ms = nan", "must be a number of milliseconds"),
        (b'isolation = "fork"', '"process" or "thread"'),
        (b'vary_headers = "x-a"', "a list of names"),
        (b'retry_failed_batches = "no"', "true or false"),
        (b"options = 1", "must be a table"),
        (b"example = [1]", "example must be a table"),
        (b'example.x = { file = "cat.jpg" }', "example: .*No such file.*cat.jpg"),
        (b"instances = 1\nadapter = onnx", "line 2"),
        (b"\n# K\xf6ln", "line 2: this is not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, content, text):
    (tmp_path / "model.toml").write_bytes(content)
    with pytest.raises(LoadError, match=text) as raised:
        read_model_toml(tmp_path)
    assert str(tmp_path / "model.toml") in str(raised.value)
