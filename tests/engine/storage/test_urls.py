import sys

import pytest

from kserve_v2 import LoadError, Server
from kserve_v2.engine.storage.scratch import scratch_folder
from kserve_v2.engine.storage.urls import reason


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://key:hunter2@bucket/models", "cannot hold credentials"),
        ("s3://key:12/hunter2@bucket/models", "cannot hold credentials"),
        ("az://container/models?sig=hunter2", "cannot hold credentials"),
        ("hf://hunter2@acme/model", "cannot hold credentials"),
        ("ftp://user:hunter2@127.0.0.1/models", "give a local path, or one of s3://"),
        ("s3://", "write s3://BUCKET/PATH"),
        ("as://account", "write as://ACCOUNT/CONTAINER/PATH"),
        ("s3://bucket/models/..", "write the path in full"),
        ("hf://model", "write hf://OWNER/MODEL"),
    ],
)
def test_a_bad_url_is_refused_without_its_secret(url, message):
    with pytest.raises(LoadError, match=message) as error:
        Server(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("scheme", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure"), ("hf", "hf")]
)
def test_a_missing_library_names_its_extra(scheme, extra, monkeypatch):
    for library in ("obstore", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(LoadError, match=rf"pip install 'kserve-v2\[{extra}\]'"):
        Server(f"{scheme}://acme/models")


def test_an_error_loses_its_passwords_and_signatures():
    error = OSError("GET http://me:hunter2@127.0.0.1/key?sig=hunter2 failed\nat once")
    assert reason(error) == "GET http://127.0.0.1/key failed at once"


def test_a_folder_in_use_is_not_swept_away():
    with scratch_folder() as first, scratch_folder() as second:
        assert first.is_dir()
    assert not first.exists()
    assert not second.exists()
