"""Requests and replies on a service's own routes, read and written by BentoML's own classes.

Either is a pair of tensors, so that the relay carries them as it does any others.
"""

import asyncio
import json
from collections.abc import MutableMapping
from typing import Any

import attrs
import numpy as np
from _bentoml_impl.serde import JSONSerde, MultipartSerde, Payload, PickleSerde
from bentoml.exceptions import BentoMLException
from pydantic import ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response

from kserve_v2 import InvalidRequest, Request, ServingError
from kserve_v2_adapters.common.tensors import Tensors, summary
from kserve_v2_adapters.servers.bentoml.api import Api

_FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")
_NO_URLS = "this server fetches no URL for a caller; send the file itself"
# The front process writes these.
_FRAMING = ("content-length", "transfer-encoding", "connection")


class _FormSerde(MultipartSerde):  # type: ignore[misc]
    @staticmethod
    async def ensure_file(obj: str | UploadFile) -> UploadFile:
        if isinstance(obj, str):
            raise InvalidRequest(f"a file's field holds text: {_NO_URLS}")
        return obj


def from_caller(request: Request) -> Tensors:
    return _message(request.inputs["body"][0], request.headers.get("content-type", ""))


def body_of(message: Tensors) -> bytes:
    return bytes(message["body"][0])


def head_of(message: Tensors) -> Any:
    """A request's content type, or a reply's status and headers."""
    return json.loads(message["head"][0])


def to_caller(request: Request, reply: Tensors, final: bool) -> None:
    status, headers = head_of(reply)
    request.response_parameters = {"status": status}
    if kind := headers.pop("content-type", ""):
        request.response_parameters["content_type"] = kind
    request.response_headers = headers
    request.send({"body": reply["body"]}, final=final)


async def read(api: Api, request: HttpRequest) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of the call. Raises ValidationError or InvalidRequest."""
    takes = api.method.input_spec
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == PickleSerde.media_type:
        raise InvalidRequest(f"{kind} is not accepted, as it can run code; send JSON", 415)
    try:
        # curl gives a form's type to any body, and as a form, JSON would set no parameter.
        if kind in _FORMS and not (await request.body()).lstrip().startswith((b"{", b"[")):
            checked = await _FormSerde().parse_request(request, takes)
        else:
            body = await request.body()
            if takes.multipart_fields and body.startswith((b"http://", b"https://")):
                raise InvalidRequest(_NO_URLS)
            checked = JSONSerde().deserialize_model(Payload((body,)), takes)
    except (ValidationError, ServingError):
        raise
    except (ValueError, KeyError, OSError, MultiPartException, HTTPException) as error:
        raise InvalidRequest(f"the body does not fit the API: {summary(error)}") from None
    for value in (getattr(checked, name) for name in takes.multipart_fields):
        for each in value if isinstance(value, list) else [value]:
            if getattr(each, "format", "") == "EPS":  # That is a program, which Pillow would run.
                raise InvalidRequest("an EPS image is not accepted; send a PNG or JPEG")
    return api.bound(checked)


async def write(api: Api, result: Any, context: Any) -> Tensors:
    if isinstance(result, Response):
        response = result
    elif api.method.is_stream:
        if not isinstance(result, str | bytes):
            result = b"".join(JSONSerde().serialize_model(api.as_model(result)).data)
        response = Response(result, media_type=api.method.output_spec.mime_type())
    else:
        response = await api.method.output_spec.to_http_response(result, JSONSerde())
    if api.method.ctx_param:
        response.status_code = context.response.status_code
        response.headers.update(context.response.metadata)
        for cookie in context.response.cookies:
            response.set_cookie(**attrs.asdict(cookie))
    if response.background:  # It runs once the caller has the reply.
        context.response.background.tasks.append(response.background)
        response.background = None
    return await whole(response)


async def refusal(error: ValidationError | BentoMLException) -> Tensors:
    """The reply that BentoML gives to a caller who is at fault."""
    if isinstance(error, ValidationError):
        detail = error.errors(include_context=False, include_input=False)
        said = f"{error.error_count()} validation error for {error.title}"
        return await whole(JSONResponse({"error": said, "detail": detail}, 400))
    status = int(error.error_code)
    hides = status in (401, 403)
    content = {"error": "Authorization error"} if hides else [{"error": str(error)}]
    return await whole(JSONResponse(content, status))


async def whole(response: Response) -> Tensors:
    sent: list[MutableMapping[str, Any]] = []

    async def send(message: MutableMapping[str, Any]) -> None:
        sent.append(message)

    scope = {"type": "http", "method": "POST", "headers": []}
    await response(scope, asyncio.Queue[Any]().get, send)
    start, *pieces = sent
    headers: dict[str, str] = {}
    for raw_name, raw_value in start["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        if name == "set-cookie" and name in headers:
            raise ServingError("a reply can set only one cookie here; join their values")
        if name not in _FRAMING:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return _message(b"".join(each.get("body", b"") for each in pieces), [start["status"], headers])


def _message(body: bytes, head: Any) -> Tensors:
    return {"body": np.array([body], object), "head": np.array([json.dumps(head)], object)}
