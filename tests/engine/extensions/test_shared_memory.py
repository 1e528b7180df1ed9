import os
from pathlib import Path

import numpy as np
import pytest

from gates import GATED, held, rows
from harness import serve, tensor, wait_for, write_model

REGIONS = "/v2/systemsharedmemory"


def register(server, key, name="r", **fields):
    body = {"key": key, "offset": 0, "byte_size": 256} | fields
    return server.request("POST", f"{REGIONS}/region/{name}/register", body)


def span(size, offset=0, region="r"):
    return {
        "shared_memory_region": region,
        "shared_memory_byte_size": size,
        "shared_memory_offset": offset,
    }


def placed(parameters, name="x", datatype="INT64", shape=(1, 1)):
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}


def output(parameters, name="y"):
    return [{"name": name, "parameters": parameters}]


def descriptors_of(server, segment):
    folder = Path(f"/proc/{server.process.pid}/fd")
    return [each for each in folder.iterdir() if segment.name in os.path.realpath(each)]


def test_it_is_off_unless_enabled(tmp_path, segment):
    with serve(write_model(tmp_path / "m", GATED)) as server:
        assert "system_shared_memory" not in server.get("/v2").json["extensions"]
        for reply in (register(server, segment.name), server.post("m", placed(span(8)))):
            assert reply.status == 400 and "--allow-client-shm" in reply.error
        assert server.get(f"{REGIONS}/status").json == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"byte_size": 257}, "past the end"),
        ({"offset": 1}, "past the end"),
        ({"offset": 2**64 - 1}, "past the end"),
        ({"offset": -1}, "offset"),
        ({"byte_size": "8"}, "byte_size"),
        ({"byte_size": None}, "byte_size"),
    ],
)
def test_a_region_lies_inside_its_segment(server, segment, fields, words):
    reply = register(server, segment.name, **fields)
    assert reply.status == 400 and words in reply.error
    assert not descriptors_of(server, segment)


def test_a_key_names_a_segment_and_never_a_path(server, segment, tmp_path):
    file = tmp_path / "private"
    file.write_bytes(bytes(256))
    link = Path(f"/dev/shm/{segment.name}-link")
    link.symlink_to(file)
    try:
        for key in (str(file), f"../..{file}", link.name, "..", "", "a\0b", 3, f"{segment.name}x"):
            reply = register(server, key)
            assert reply.status == 400 and "POSIX name" in reply.error
    finally:
        link.unlink()


def test_names_are_unique_and_can_be_freed(server, segment):
    assert [register(server, segment.name, name).status for name in "aba"] == [200, 200, 400]
    assert server.request("POST", f"{REGIONS}/region/a/unregister").status == 200
    assert server.get(f"{REGIONS}/region/a/status").status == 404
    assert [each["name"] for each in server.get(f"{REGIONS}/status").json] == ["b"]
    server.request("POST", f"{REGIONS}/unregister")
    assert not descriptors_of(server, segment)


@pytest.mark.parametrize(
    "parameters",
    [
        span(8, 9),
        span(24),
        span(8, -8),
        span(8, 2**64 - 1),
        span("8"),
        span(8, 0, "other"),
        span(4),
    ],
)
def test_a_tensor_lies_inside_its_region(server, segment, parameters):
    register(server, segment.name, offset=8, byte_size=16)
    reply = server.post("gated", placed(parameters))
    assert reply.status == 400 and '"x"' in reply.error
    reply = server.post("gated", rows(7), outputs=output(parameters))
    assert reply.status == 400 and '"y"' in reply.error
    assert bytes(segment.buf) == bytes(256)


def test_a_segment_that_has_shrunk_fails_only_its_requests(server, segment):
    register(server, segment.name)
    os.truncate(f"/dev/shm/{segment.name}", 4)
    assert "shrunk" in server.post("gated", placed(span(8))).error
    assert "shrunk" in server.post("gated", rows(1), outputs=output(span(8))).error
    assert server.post("gated", rows(1)).data["y"] == [2]


def test_bytes_are_prefixed_with_their_lengths(server, segment):
    register(server, segment.name)
    segment.buf[:7] = b"\3\0\0\0abc"
    word = placed(span(7), "word", "BYTES", [1])
    (reply,) = server.post("chatty", word, outputs=output(span(64, 32), "word")).json["outputs"]
    assert bytes(segment.buf[32:40]) == b"\3\0\0\0abc\0"
    assert reply == {"name": "word", "datatype": "BYTES", "shape": [1]}
    segment.buf[0] = 200
    assert server.post("chatty", word).status == 400


def test_classes_can_be_placed_in_a_region(server, segment):
    register(server, segment.name)
    wanted = output(span(64) | {"classification": 1})
    assert server.post("gated", tensor("x", "INT64", [[1, 5]]), outputs=wanted).status == 200
    assert bytes(segment.buf[:8]) == b"\4\0\0\00010:1"


def test_requests_in_flight_outlive_their_region_and_still_merge(server, segment, tmp_path):
    register(server, segment.name)
    segment.buf[:16] = np.array([3, 4]).tobytes()
    with held(server, "gated", tmp_path) as busy:
        calls = [
            busy.queue(placed(span(8, at)), outputs=[*output(span(8, 16 + at)), {"name": "batch"}])
            for at in (0, 8)
        ]
        assert server.request("POST", f"{REGIONS}/unregister").status == 200
    assert [call.result().json["outputs"][1]["data"] for call in calls] == [[2], [2]]
    assert bytes(segment.buf[16:32]) == np.array([6, 8]).tobytes()
    wait_for(lambda: not descriptors_of(server, segment), "the segment to be closed", 10)
