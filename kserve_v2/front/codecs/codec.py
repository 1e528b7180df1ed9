"""The pair of functions that an HTTP route consists of."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target

# A long body is an iterator, which does its work a piece at a time, as the caller reads.
Body: TypeAlias = bytes | list[bytes | memoryview] | Iterator[bytes]
# The status, the header lines (each ending in CRLF, and none for the length) and the body.
Encoded: TypeAlias = tuple[int, bytes, Body]
Encode: TypeAlias = Callable[[InferResponse], Encoded]
# Takes the body and the headers. It also gives the function that will write the replies.
Decode: TypeAlias = Callable[[bytes, Mapping[bytes, bytes], Target], tuple[InferRequest, Encode]]


class Addressed(NamedTuple):
    """A body that names its own model, read as far as it can be without that model.

    Its encoder gets every reply of a stream. For events, it writes whole ones, however many.
    Otherwise it gathers the replies, and only what it gives for the last is sent.
    """

    model: str
    decode: Callable[[Target], tuple[InferRequest, Encode]]
    as_events: bool = False


Read: TypeAlias = Callable[[bytes, Mapping[bytes, bytes]], Addressed]

# Among the headers: the query, if there is one. No real name has a colon.
QUERY = b":query"
JSON = b"content-type: application/json\r\n"
