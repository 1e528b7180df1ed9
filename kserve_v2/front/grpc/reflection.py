"""Server reflection. grpcio-reflection has a servicer, but to import it is to import grpcio."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kserve_v2.front.grpc.engine import Rpc
from kserve_v2.front.grpc.inference import parse
from kserve_v2.protocol.errors import quoted
from kserve_v2.protocol.protobuf import HEALTH, INFERENCE, POOL

_INVALID_ARGUMENT, _NOT_FOUND = 3, 5
_pool: Any = POOL


async def reflect(rpc: Rpc) -> None:
    from grpc_reflection.v1alpha import reflection_pb2

    while (payload := await rpc.read()) is not None:
        request = parse(reflection_pb2.ServerReflectionRequest, payload)
        reply = reflection_pb2.ServerReflectionResponse(
            original_request=request, **_answer(request)
        )
        await rpc.write(reply.SerializeToString())


def _answer(request: Any) -> dict[str, Any]:
    if not (asked := request.WhichOneof("message_request")):
        return _error(_INVALID_ARGUMENT, "the request asks for nothing")
    name = getattr(request, asked)
    with suppress(KeyError):
        if asked == "list_services":
            return {"list_services_response": {"service": [{"name": HEALTH}, {"name": INFERENCE}]}}
        if asked == "file_containing_extension":
            return _error(_NOT_FOUND, "no message has extensions")
        if asked == "all_extension_numbers_of_type":
            found = _pool.FindMessageTypeByName(name).full_name
            return {"all_extension_numbers_response": {"base_type_name": found}}
        file = _pool.FindFileByName(name) if asked == "file_by_filename" else _file_of(name)
        files = list(dict.fromkeys(_with_imports(file)))
        return {"file_descriptor_response": {"file_descriptor_proto": files}}
    return _error(_NOT_FOUND, f"there is no {quoted(name)}")


def _file_of(symbol: str) -> Any:
    with suppress(KeyError):  # The pool cannot find a method's file, only its service's.
        return _pool.FindMethodByName(symbol).containing_service.file
    return _pool.FindFileContainingSymbol(symbol)


def _with_imports(file: Any) -> Iterator[bytes]:
    yield file.serialized_pb
    for imported in file.dependencies:
        yield from _with_imports(imported)


def _error(code: int, message: str) -> dict[str, Any]:
    return {"error_response": {"error_code": code, "error_message": message}}
