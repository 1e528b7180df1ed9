"""Each target feeds bytes to one of our parsers, and raises only if it finds a bug.

The first byte chooses among a target's variants, and the rest is the body.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import orjson
from google.protobuf.message import DecodeError

from kserve_v2.front.codecs import json_numbers
from kserve_v2.front.codecs import v2_grpc as codec
from kserve_v2.front.codecs.codec import Decode
from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.front.codecs.predictions import decode_prediction
from kserve_v2.front.codecs.v1 import decode_v1
from kserve_v2.front.codecs.v2_requests import decode_document, decode_request
from kserve_v2.front.grpc.framing import PREFIX, MessageBuffer
from kserve_v2.protocol.checks import check_form
from kserve_v2.protocol.datatypes import Datatype
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import from_raw, to_raw

T = TypeVar("T")

_DIALECTS = [Dialect(), Dialect(free_parameters=True, loose_shapes=True, columns_content_type="pd")]
_SIGNATURES = [
    Signature("fuzz", tuple(TensorSpec(*spec) for spec in specs), (), check_inputs=checked)
    for checked in (True, False)
    for specs in (
        [],
        [("x", "FP32", [-1, 2])],
        [("x", "BYTES", [-1])],
        [("x", "INT8", [-1]), ("y", "BYTES", [-1, 1]), ("z", "BOOL", [-1])],
        [("x", "UINT64", [-1, -1]), ("y", "FP16", [])],
        [("x", "BF16", [2])],
    )
]
_CONTENT_TYPES = [
    "",
    "application/json",
    "text/csv",
    "text/csv; charset=utf-16",
    "application/x-www-form-urlencoded",
    "multipart/form-data; boundary=b",
    "image/png",
]


def _outcome(parse: Callable[..., T], *arguments: Any) -> T | None:
    """None for a refusal that blames the caller, in words that can be sent."""
    try:
        return parse(*arguments)
    except ServingError as error:
        assert 400 <= error.status < 500, error
        orjson.dumps(str(error))
        return None


def _choose(data: bytes, *choices: Sequence[Any]) -> list[Any]:
    number, chosen = data[0] if data else 0, []
    for each in choices:
        number, index = divmod(number, len(each))
        chosen.append(each[index])
    return chosen


def _tensors(request: InferRequest | None) -> Any:
    inputs = request.inputs.items() if request else None
    return inputs and [(name, each.dtype, each.shape, bytes(to_raw(each))) for name, each in inputs]


def _decode_twice(decode: Decode, body: bytes, headers: dict[bytes, bytes], target: Target) -> None:
    """The second time, its form is a known one."""
    first, second = (_outcome(decode, body, headers, target) for _ in range(2))
    assert _tensors(first and first[0]) == _tensors(second and second[0])
    if first:
        _outcome(check_form, target.signature, first[0].form)


def binary_framing(data: bytes) -> None:
    """The JSON ends at the first line break, or the header says what comes before a tab."""
    signature, dialect, batched = _choose(data, _SIGNATURES, _DIALECTS, (False, True))
    length, tab, body = data[1:].partition(b"\t")
    if not tab:
        text, _, binary = data[1:].partition(b"\n")
        length, body = b"%d" % len(text), text + binary
    headers = {b"inference-header-content-length": length}
    _decode_twice(decode_request, body, headers, Target(signature, dialect, batched))


def bytes_elements(data: bytes) -> None:
    """What is accepted is written back the same."""
    (shape,) = _choose(data, [(), (0,), (1,), (2,), (3,), (2, 2), (0, 3), (1 << 30,)])
    array = _outcome(from_raw, "x", Datatype.BYTES, shape, data[1:])
    assert array is None or (array.shape == shape and to_raw(array) == data[1:])


def json_tensors(data: bytes) -> None:
    """The reader of long arrays agrees with the plain one. Here, every array counts as long."""
    dialect, piece_bytes = _choose(data, _DIALECTS, (1, 7, 1000))

    def read(parse: Callable[[bytes], dict[str, Any]]) -> InferRequest:
        return decode_document(parse(data[1:]), None, Target(_SIGNATURES[0], dialect))[0]

    usual = json_numbers.LONG_BYTES, json_numbers._PIECE_BYTES
    json_numbers.LONG_BYTES, json_numbers._PIECE_BYTES = 2, piece_bytes
    try:
        plain, long = (_outcome(read, each) for each in (parse_object, json_numbers.parse_request))
    finally:
        json_numbers.LONG_BYTES, json_numbers._PIECE_BYTES = usual
    assert _tensors(plain) == _tensors(long), (_tensors(plain), _tensors(long))


def grpc_message(data: bytes) -> None:
    """A message that is split gives the same tensors as one that is parsed whole."""
    (dialect,) = _choose(data, _DIALECTS)

    def read(payload: bytes, raw: Sequence[memoryview]) -> InferRequest | None:
        try:
            message = codec.ModelInferRequest.FromString(payload)
        except DecodeError:
            return None
        decoded = _outcome(codec.decode_request, message, Target(_SIGNATURES[0], dialect), raw)
        return decoded and decoded[0]

    whole = read(data[1:], ())
    # Protobuf skips groups, which no v2 message has; `split_raw` refuses them.
    if parts := _outcome(codec.split_raw, data[1:]):
        assert _tensors(read(*parts)) == _tensors(whole)


def grpc_framing(data: bytes) -> None:
    """However a stream is cut into frames, it gives the messages that a plain reading does."""
    step, limit = _choose(data, (1, 2, 3, 7, 1000), (0, 4, 1 << 20))
    stream, buffer, got = data[1:], MessageBuffer(limit), []
    for start in range(0, len(stream), step):
        buffer.feed([stream[start : start + 1], stream[start + 1 : start + step]])
        while message := _outcome(buffer.take):
            got.append(message)
    expected = []
    while len(stream) >= 5 and stream[0] < 2:
        if (length := int.from_bytes(stream[1:5])) > min(limit, len(stream) - 5):
            break
        expected.append((stream[5 : 5 + length], stream[0] == 1))
        stream = stream[5 + length :]
    assert (got, buffer.size) == (expected, len(stream))


def v1_predict(data: bytes) -> None:
    signature, dialect = _choose(data, _SIGNATURES, _DIALECTS)
    _decode_twice(decode_v1, data[1:], {}, Target(signature, dialect))


def predictions(data: bytes) -> None:
    signature, content_type = _choose(data, _SIGNATURES, _CONTENT_TYPES)
    headers = {b"content-type": content_type.encode()}
    _decode_twice(decode_prediction, data[1:], headers, Target(signature))


def _request(datatype: str, shape: list[int], **more: Any) -> bytes:
    entry = {"name": "x", "datatype": datatype, "shape": shape, **more}
    return orjson.dumps({"inputs": [entry], "outputs": [{"name": "y", "parameters": {"a": 1}}]})


def _message(datatype: str, raw: list[bytes], **contents: Any) -> bytes:
    entry = {"name": "x", "datatype": datatype, "shape": [2], "contents": contents or None}
    return bytes(
        codec.ModelInferRequest(inputs=[entry], raw_input_contents=raw).SerializeToString()
    )


_TWO_STRINGS = struct.pack("<I2sI0s", 2, b"hi", 0, b"")
_ROWS = [b"[[1,2.5],[3,-4e1]]", b'[{"x":1,"y":"a","z":true}]', b'[{"b64":"aGk="},"a"]']
_COLUMNS = [b'{"x":[[1,2]],"y":0.5}', b'{"x":[1,2],"y":["a","b"],"z":[true,false]}']
_PART = b'--b\r\nContent-Disposition: form-data; name="x"; filename="a"\r\n\r\n%b\r\n--b--\r\n'

# Bodies that each target accepts, to start from.
SEEDS: dict[Callable[[bytes], None], list[bytes]] = {
    binary_framing: [
        b"0\t" + bytes(8),
        _request("FP32", [1, 2], parameters={"binary_data_size": 8}) + b"\n" + bytes(8),
        _request("BOOL", [2], parameters={"binary_data_size": 2}) + b"\n\0\1",
        _request("BYTES", [2], parameters={"binary_data_size": 10}) + b"\n" + _TWO_STRINGS,
    ],
    bytes_elements: [_TWO_STRINGS, _TWO_STRINGS * 2],
    json_tensors: [
        *(_request(kind, [2, 2], data=[[1, 2], [3, 40]]) for kind in ("INT8", "UINT64", "FP16")),
        *(_request(kind, [3], data=[0.5, -1e30, None]) for kind in ("FP32", "FP64", "BF16")),
        _request("INT64", [2], data=[-(1 << 63), (1 << 63) - 1]),
        _request("BOOL", [2], data=[True, False]),
        _request("BYTES", [2], data=["a", "é"]),
    ],
    grpc_message: [
        _message("FP32", [bytes(8)]),
        _message("BYTES", [_TWO_STRINGS]),
        _message("FP64", [], fp64_contents=[1, 2]),
        _message("INT8", [], int_contents=[1, -2]),
        _message("BYTES", [], bytes_contents=[b"a", b""]),
    ],
    grpc_framing: [PREFIX.pack(0, 2) + b"hi" + PREFIX.pack(0, 0) + PREFIX.pack(1, 3) + b"abc"],
    v1_predict: [
        *(b'{"instances":%b}' % rows for rows in _ROWS),
        *(b'{"inputs":%b,"parameters":{"a":1}}' % columns for columns in _COLUMNS),
    ],
    predictions: [
        *_ROWS,
        *_COLUMNS,
        b'x,y,z\r\n1,"a,b",true\r\n2,c,0\r\n',
        b"1;2,5\n3;4\n",
        "1\t2\n3\t4\n".encode("utf-16"),
        b"x=1&y=a%20b&z=true",
        _PART % b"[1,2]",
    ],
}
