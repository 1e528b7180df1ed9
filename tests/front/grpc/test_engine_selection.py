import asyncio

import pytest

from kserve_v2 import LoadError
from kserve_v2.front.grpc import queue_engine
from kserve_v2.front.grpc.aio_engine import AioEngine
from kserve_v2.front.grpc.engine_selection import choose_engine


def test_the_fast_engine_is_the_default():
    assert asyncio.run(choose_engine("auto")) is queue_engine.QueueEngine


def test_a_changed_private_api_falls_back_on_the_public_engine(monkeypatch, caplog):
    monkeypatch.setattr(queue_engine, "_message_of", lambda event: b"garbled")
    assert asyncio.run(choose_engine("auto")) is AioEngine
    assert "public one" in caplog.text
    with pytest.raises(LoadError, match="--grpc-engine"):
        asyncio.run(choose_engine("fast"))
