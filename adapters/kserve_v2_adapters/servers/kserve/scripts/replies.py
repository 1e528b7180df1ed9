"""What a script answers, or raises, as the reply to a request that came unread."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from kserve_v2 import Request, ServingError

JSON = "application/json"
GRPC_PATH = "/inference.GRPCInferenceService/ModelInfer"
_JSON_LENGTH = "inference-header-content-length"
# The server writes these itself. A transformer's client copies them from its predictor's reply.
_FRAMING = {
    *("connection", "content-encoding", "content-length", "content-type", "date", _JSON_LENGTH),
    *("keep-alive", "server", "server-timing", "transfer-encoding"),
}


def send(request: Request, body: Any, headers: Mapping[str, Any], status: int = 200) -> None:
    """`body` is bytes, text, or a value for JSON."""
    import orjson

    given = {name.lower(): value for name, value in headers.items()}
    if not isinstance(body, bytes | str):
        body = orjson.dumps(body, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY)
        given.setdefault("content-type", JSON)
    request.response_parameters["status"] = status
    for name, parameter in (("content-type", "content_type"), (_JSON_LENGTH, "json_length")):
        if name in given:
            request.response_parameters[parameter] = given[name]
    request.response_headers |= {k: v for k, v in given.items() if k not in _FRAMING}
    request.send({"body": [body]})


async def stream(request: Request, pieces: AsyncIterator[Any]) -> None:
    if not request.streaming:  # A batched model's reply is always whole.
        whole = [each.encode() if isinstance(each, str) else each async for each in pieces]
        return send(request, b"".join(whole), {})
    async for piece in pieces:
        request.send({"body": [piece]}, final=False)
        await request.drain()
    return request.finish()


def fail(request: Request, error: Exception) -> None:
    from kserve import errors
    from starlette.exceptions import HTTPException

    if isinstance(error, HTTPException) and request.http and request.http[1] != GRPC_PATH:
        return send(request, {"detail": error.detail}, error.headers or {}, error.status_code)
    known: dict[Any, tuple[int, str]] = {
        errors.InvalidInput: (400, ""),
        errors.ModelNotFound: (404, ""),
        errors.InferenceError: (500, "INVALID_ARGUMENT"),
        errors.UnsupportedProtocol: (501, "INVALID_ARGUMENT"),
        NotImplementedError: (501, ""),
        (errors.ModelNotReady, errors.ServerNotReady, errors.ServerNotLive): (503, ""),
    }
    codes = next((codes for kind, codes in known.items() if isinstance(error, kind)), None)
    if not isinstance(error, ServingError):
        cause, text = error, str(error) if codes else f"{type(error).__name__} : {error}"
        error = ServingError(text, *codes or (500, ""))
        error.__cause__ = cause  # for the log
    return request.fail(error)
