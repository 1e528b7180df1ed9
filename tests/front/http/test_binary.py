"""The binary tensor extension, and compression."""

import gzip
import json
import struct
import zlib

import numpy as np
import pytest
import tritonclient.http

from front.http.raw_http import ECHO, infer_body
from harness import tensor, triton_inputs
from protocol.samples import DTYPES, assert_same, extremes

HEADER = "inference-header-content-length"
JPEG = b"\xff\xd8\xff\xe0\0\0"


def binary_input(datatype, shape, size, name="x"):
    return tensor(name, datatype, None, shape) | {"parameters": {"binary_data_size": size}}


def send(server, inputs, raw, length=None, **fields):
    text = json.dumps({"inputs": inputs, **fields}).encode()
    return server.request("POST", ECHO, text + raw, {HEADER: length or str(len(text))})


def split(reply):
    assert reply.headers["content-type"] == "application/octet-stream", reply.body
    length = int(reply.headers[HEADER])
    return json.loads(reply.body[:length])["outputs"], reply.body[length:]


@pytest.mark.parametrize("model", ["echo", "echo_thread"])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_tritonclient_round_trips_every_datatype(server, model, coding):
    arrays = {name: extremes(name) for name in DTYPES} | {"jpeg": np.array([JPEG], object)}
    options = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    got = server.infer(model, arrays, over="http", **options)
    for name, array in arrays.items():
        assert_same(got[name], array)


def test_tritonclient_mixes_json_and_binary(server):
    a, b = np.array([[5, 7]], np.int32), np.array([[1, 2]], np.int32)
    inputs = triton_inputs(tritonclient.http, {"a": a, "b": b})
    inputs[0].set_data_from_numpy(a, binary_data=False)
    outputs = [
        tritonclient.http.InferRequestedOutput("sum", binary_data=False),
        tritonclient.http.InferRequestedOutput("difference"),
    ]
    with tritonclient.http.InferenceServerClient(server.http) as client:
        result = client.infer("add", inputs, outputs=outputs)
    assert result.get_output("sum")["data"] == [6, 9]
    assert "data" not in result.get_output("difference")
    assert result.as_numpy("difference").tolist() == [[4, 5]]


@pytest.mark.parametrize("coding", [None, "gzip"])
def test_a_large_image_passes(server, coding):
    image = np.resize(np.arange(251, dtype=np.uint8), 11 << 20)
    got = server.infer("echo", {"x": image}, over="http", response_compression_algorithm=coding)
    assert np.array_equal(got["x"], image)


def test_an_outputs_own_choice_beats_the_requests(server):
    inputs = [tensor("x", "INT16", [258]), tensor("y", "INT16", [2])]
    outputs = [{"name": "x"}, {"name": "y", "parameters": {"binary_data": False}}]
    reply = send(server, inputs, b"", outputs=outputs, parameters={"binary_data_output": True})
    (x, y), raw = split(reply)
    assert (x["parameters"], raw, y["data"]) == ({"binary_data_size": 2}, b"\2\1", [2])


def test_bytes_that_json_cannot_carry_point_to_the_binary_form(server):
    reply = send(server, [binary_input("BYTES", [1], 10)], struct.pack("<I", 6) + JPEG)
    assert reply.status == 400
    assert 'output "x"' in reply.error and "binary_data" in reply.error


@pytest.mark.parametrize(
    ("entry", "raw", "fault"),
    [
        (binary_input("INT16", [3], 4), b"1234", "needs 6 bytes, got 4"),
        (binary_input("INT16", [2], 4), b"123", "3 bytes are left"),
        (binary_input("INT16", [2], 4), b"12345", "1 bytes are left over"),
        (binary_input("INT16", [2], -4), b"1234", "count of bytes"),
        (binary_input("INT16", [2], "4"), b"1234", "count of bytes"),
        (binary_input("INT16", [2], 4) | {"data": [1, 2]}, b"1234", "both"),
        (binary_input("INT8", [2**32, 2**32], 0), b"", f"needs {2**64} bytes"),
        (binary_input("BOOL", [1], 1), b"\2", "0 or 1"),
        (binary_input("BYTES", [1], 5), b"\xff\xff\xff\xffa", "claims 4294967295 bytes"),
        (binary_input("BYTES", [2**62], 5), b"\1\0\0\0a", "too large"),
        (binary_input("BYTES", [1], 6), b"\1\0\0\0ab", "left over"),
    ],
)
def test_sizes_that_do_not_add_up_are_400(server, entry, raw, fault):
    reply = send(server, [entry], raw)
    assert reply.status == 400
    assert fault in reply.error


@pytest.mark.parametrize("length", ["abc", "-1", "1.0", "5", "99999", "9" * 5000])
def test_a_wrong_header_length_is_named(server, length):
    reply = send(server, [binary_input("INT8", [1], 1)], b"1", length)
    assert reply.status == 400
    assert HEADER in reply.error.lower()


def test_binary_data_with_no_header_length_is_told_to_send_one(server):
    text = json.dumps({"inputs": [binary_input("INT8", [1], 1)]}).encode()
    for body in (text, text + b"\xff"):
        reply = server.request("POST", ECHO, body)
        assert reply.status == 400
        assert HEADER in reply.error.lower()


@pytest.mark.parametrize(
    ("model", "shape", "prefix"),
    [("pairs", [3, 2], b""), ("row", [1, 6], b""), ("blob", [1], b"\x18\0\0\0")],
)
def test_a_bare_tensor_takes_its_shape_from_the_model(server, model, shape, prefix):
    body = np.arange(6, dtype="<f4").tobytes()
    (output,), raw = split(server.request("POST", f"/v2/models/{model}/infer", body, {HEADER: "0"}))
    assert (output["shape"], raw) == (shape, prefix + body)


@pytest.mark.parametrize(
    ("model", "fault"), [("add", "2 inputs"), ("matrix", "cannot fill"), ("pairs", "got 12")]
)
def test_a_bare_tensor_that_does_not_fit_is_400(server, model, fault):
    reply = server.request("POST", f"/v2/models/{model}/infer", bytes(12), {HEADER: "0"})
    assert reply.status == 400
    assert fault in reply.error


@pytest.mark.parametrize(
    ("accepted", "size", "coding"),
    [
        ("gzip", 1, "gzip"),
        ("deflate", 1, "deflate"),
        ("gzip, deflate, br", 1, None),
        ("gzip, deflate, br", 2000, "gzip"),
        ("gzip; q=0.1, deflate", 2000, "deflate"),
        ("gzip;q=0", 2000, None),
        ("br", 2000, None),
    ],
)
def test_replies_are_compressed_as_accepted(server, accepted, size, coding):
    reply = server.post("echo", id="i" * size, headers={"Accept-Encoding": accepted})
    assert reply.headers.get("content-encoding") == coding
    body = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[coding](reply.body)
    assert json.loads(body)["id"] == "i" * size


@pytest.mark.parametrize("path", [ECHO, "/v2/repository/index"])
@pytest.mark.parametrize(
    ("coding", "pack", "status"),
    [
        ("GZIP", gzip.compress, 200),
        ("identity", bytes, 200),
        ("gzip", bytes, 400),
        ("deflate", gzip.compress, 400),
        ("br", bytes, 415),
    ],
)
def test_content_encodings(server, path, coding, pack, status):
    reply = server.request("POST", path, pack(infer_body()), {"Content-Encoding": coding})
    assert reply.status == status
    assert status == 200 or coding in reply.error
