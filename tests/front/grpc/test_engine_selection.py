import sys

import pytest

from kserve_v2 import LoadError
from kserve_v2.front.grpc.aio_engine import AioEngine
from kserve_v2.front.grpc.engine_selection import choose_engine
from kserve_v2.front.grpc.fast_engine import FastEngine


def test_the_fast_engine_is_the_default():
    assert choose_engine("auto") is FastEngine


def test_without_its_library_the_fast_engine_gives_way(monkeypatch, caplog):
    for name in ("fast_engine", "connection"):
        monkeypatch.delitem(sys.modules, f"kserve_v2.front.grpc.{name}")
    monkeypatch.setitem(sys.modules, "ngh2", None)
    assert choose_engine("auto") is AioEngine
    assert "needs the package ngh2" in caplog.text
    with pytest.raises(LoadError, match="--grpc-engine"):
        choose_engine("fast")
