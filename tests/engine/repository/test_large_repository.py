"""What index and load calls read, in a repository of 2,000 folders."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from engine.repository.control import factor, index, load, write_copy, write_ensemble
from harness import Client, wait_for
from kserve_v2 import Server
from kserve_v2.engine.repository.disk_threads import SharedScans
from kserve_v2.engine.repository.finder import Finder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    for number in range(2000):
        (root / f"m{number}").mkdir()
        (root / f"m{number}" / "model.py").touch()
    write_copy(root / "a", 2)
    write_copy(root / "b", 3)
    write_ensemble(root / "both", "a", "b")
    return root


@pytest.fixture(scope="module")
def server(models):
    with Server(models, model_control_mode="explicit", http_port=0, grpc_port=0) as running:
        yield Client(running.http_port, running.grpc_port)


def test_a_load_reads_only_its_own_folders(server, monkeypatch):
    read, real = set(), Finder._read
    monkeypatch.setattr(Finder, "_read", lambda *a: read.add(a[1].name) or real(*a))
    assert load(server, "both").status == 200
    assert read == {"both", "a", "b"}
    assert factor(server, "both") == 6


def test_loads_and_inference_go_on_while_index_calls_wait(server, monkeypatch):
    began, go = Event(), Event()
    monkeypatch.setattr(Finder, "scan", lambda _: (began.set(), go.wait(60), {})[2])
    callers = min(32, os.cpu_count() + 4) + 1  # more than asyncio's own pool has threads
    with ThreadPoolExecutor(callers) as threads:
        calls = [threads.submit(index, server, "a") for _ in range(callers)]
        try:
            wait_for(began.is_set)
            assert load(server, "a").status == 200
            x = {"name": "x", "datatype": "INT64", "shape": [1, 50_000], "data": [1] * 50_000}
            reply = server.post("a", x, headers={"Accept-Encoding": "gzip"})
            assert (reply.status, reply.headers["content-encoding"]) == (200, "gzip")
            assert not any(call.done() for call in calls)
        finally:
            go.set()
        assert all(call.result() for call in calls)


def test_overlapping_calls_share_a_scan_that_began_after_they_asked(tmp_path):
    write_copy(tmp_path / "old", 1)
    results, go = [], Event()

    class Held(Finder):
        def scan(self):
            results.append(found := super().scan())
            go.wait(60)
            return found

    async def ask():
        scans, finder = SharedScans(), Held([tmp_path], None, None)
        first = asyncio.create_task(scans.scan(finder))
        await asyncio.to_thread(wait_for, lambda: results)
        write_copy(tmp_path / "new", 1)
        leaver, *later = [asyncio.create_task(scans.scan(finder)) for _ in range(8)]
        await asyncio.sleep(0)
        leaver.cancel()
        go.set()
        return [sorted(each) for each in await asyncio.gather(first, *later)]

    assert asyncio.run(ask()) == [["old"]] + [["new", "old"]] * 7
    assert len(results) == 2


def test_a_model_is_found_in_folders_of_other_names(tmp_path):
    def write(folder, name, version):
        write_copy(tmp_path / folder, 1)
        settings = {"name": name, "implementation": "model.M", "parameters": {"version": version}}
        (tmp_path / folder / "model-settings.json").write_text(json.dumps(settings))

    write("first", "iris", "1")
    finder = Finder([tmp_path], None, None)
    finder.scan()
    write("second", "iris", "2")
    assert [each.version for each in finder.look_up({"iris"})["iris"].sources] == ["1", "2"]
    write("first", "rose", "1")
    assert finder.look_up({"rose"}) is None
    finder.scan()
    assert list(finder.look_up({"rose"})) == ["rose"]
    assert finder.look_up({"first"}) is finder.look_up({f"../{tmp_path.name}/first"}) is None
