"""A running service: its dependencies, its hooks, and calls to its APIs."""

import asyncio
import contextvars
import inspect
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from _bentoml_sdk.service import set_current_service
from bentoml.exceptions import BentoMLException
from pydantic import ValidationError
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from kserve_v2 import InvalidRequest, ServingError
from kserve_v2_adapters.common.hints import batches
from kserve_v2_adapters.common.hints.arguments import faults
from kserve_v2_adapters.common.hints.results import json_text
from kserve_v2_adapters.common.tensors import Tensors, summary
from kserve_v2_adapters.servers.bentoml import http_bodies
from kserve_v2_adapters.servers.bentoml.api import Api

# Takes each caller's outputs, the response headers, and whether this reply is the last.
Answer = Callable[[list[Tensors], dict[str, str], bool], Awaitable[None]]
Arguments = tuple[list[Any], dict[str, Any]]
_END = object()


@dataclass(frozen=True)
class Call:
    api: str
    inputs: list[Tensors]  # by caller; only a batchable API has several
    headers: dict[str, str]
    query: str
    batch_limit: int
    is_route: bool  # whether the inputs and outputs are bodies, on the API's own route


class Instance:
    def __init__(self, service: Any) -> None:
        self._service = service
        self._apis = {name: Api(name, method) for name, method in service.apis.items()}
        self._objects: dict[str, Any] = {}  # by service name, dependencies first
        # BentoML's `to_sync` needs an event loop in the thread that uses it.
        self._threads = ThreadPoolExecutor(
            service.config.get("threads", 1),
            initializer=lambda: asyncio.set_event_loop(asyncio.new_event_loop()),
        )

    async def start(self) -> None:
        self._object = await self._start(self._service)
        set_current_service(self._object)

    async def stop(self) -> None:
        for started in reversed(self._objects.values()):
            await _run_hooks(started, "shutdown")
        self._threads.shutdown(wait=False)

    async def is_ready(self) -> bool:
        return await self.passes("__is_ready__")

    async def passes(self, hook: str) -> bool:
        check = getattr(self._object, hook, None)
        return check is None or bool(await _awaited(await asyncio.to_thread(check)))

    async def run(self, call: Call, answer: Answer) -> None:
        api = self._apis[call.api]
        try:
            with self._service.context.in_request(_http_request(api, call)) as context:
                await (self._run_route if call.is_route else self._run)(api, call, context, answer)
                await context.response.background()
        except BentoMLException as error:
            if not 400 <= (status := int(error.error_code)) <= 599:
                raise
            raise ServingError(str(error), status) from error
        except ValidationError as error:
            raise InvalidRequest(faults(error, error.title)) from None

    async def _start(self, service: Any) -> Any:
        if service.name not in self._objects:
            for name, dependency in service.dependencies.items():
                if not (dependency.url or dependency.deployment):
                    setattr(service.inner, name, await self._start(dependency.on))
            for variable in service.envs:
                if variable.value and getattr(variable, "stage", "") != "build":
                    os.environ.setdefault(variable.name, variable.value)
            await _run_hooks(service.inner, "deployment")
            self._objects[service.name] = service()
            await _run_hooks(self._objects[service.name], "startup")
        return self._objects[service.name]

    async def _run(self, api: Api, call: Call, context: Any, answer: Answer) -> None:
        def decode() -> list[Arguments]:
            return [api.arguments(each, lambda: context.temp_dir) for each in call.inputs]

        # Decoding a picture would stall every call on the loop.
        is_slow = any(field.kind in ("image", "file") for field in api.parameters)
        given = await asyncio.to_thread(decode) if is_slow else decode()
        async with aclosing(self._results(api, given, context, call)) as stream:
            async for results in stream:
                outputs = [api.tensors(_body_of(each, context.response)) for each in results]
                await answer(outputs, dict(context.response.headers), not api.method.is_stream)

    async def _run_route(self, api: Api, call: Call, context: Any, answer: Answer) -> None:
        replies: dict[int, Tensors] = {}
        given: dict[int, Arguments] = {}
        has_begun = False
        async with AsyncExitStack() as uploads:
            for index in range(len(call.inputs)):
                request = _http_request(api, call, index) if index else context.request
                uploads.push_async_callback(request.close)
                try:
                    given[index] = await http_bodies.read(api, request)
                except ValidationError as error:
                    replies[index] = await http_bodies.refusal(error)
            stream = self._results(api, list(given.values()), context, call)
            uploads.push_async_callback(stream.aclose)
            try:
                async for results in stream:
                    for index, result in zip(given, results, strict=True):
                        replies[index] = await http_bodies.write(api, result, context)
                    if api.method.is_stream:
                        has_begun = True
                        await answer([replies.pop(0)], {}, False)
            except (ValidationError, BentoMLException) as error:
                # Of several callers, the server finds the one at fault by running them apart.
                is_refusal = 400 <= getattr(error, "error_code", 400) < 500
                if has_begun or len(given) > 1 or not is_refusal:
                    raise
                replies[next(iter(given))] = await http_bodies.refusal(error)
        if not has_begun:
            replies = replies or {0: await http_bodies.write(api, b"", context)}  # an empty stream
            await answer([replies[index] for index in sorted(replies)], {}, True)

    async def _results(
        self, api: Api, given: list[Arguments], context: Any, call: Call
    ) -> AsyncGenerator[list[Any], None]:
        """Each caller's result: once, or for each step of a stream."""
        if not given:
            return
        function = getattr(self._object, api.name).local
        if api.method.ctx_param:
            function = partial(function, **{api.method.ctx_param: context})
        positional, named = given[0]
        if api.method.batchable:
            yield await self._batched(api, function, given, call)
        elif api.method.is_stream:
            results = function(*positional, **named)
            async with aclosing(
                results if inspect.isasyncgen(results) else self._pull(results)
            ) as stream:
                async for result in stream:
                    yield [result]
        else:
            yield [await self._invoke(api, partial(function, *positional, **named))]

    async def _batched(self, api: Api, function: Any, given: list[Any], call: Call) -> list[Any]:
        (axis, result_axis), results = api.method.batch_dim, dict[int, Any]()
        # The server cannot split a body that it has not read.
        most = call.batch_limit if call.is_route else 0
        parts = [batches.pieces((*each, *named.values())[0], axis, most) for each, named in given]
        values = list(chain.from_iterable(parts))
        for group in batches.groups(values, axis, call.batch_limit):
            members = [values[index] for index in group]
            result = await self._invoke(api, partial(function, batches.join(members, axis)))
            sizes = [batches.size_of(member, axis) for member in members]
            results.update(zip(group, batches.cut(result, sizes, result_axis), strict=True))
        ordered = (results[index] for index in range(len(values)))
        return [batches.join(list(islice(ordered, len(each))), result_axis) for each in parts]

    async def _invoke(self, api: Api, function: Callable[[], Any]) -> Any:
        if inspect.iscoroutinefunction(api.method.func):
            return await function()
        running = self._threads.submit(contextvars.copy_context().run, function)
        return await _awaited(await asyncio.wrap_future(running))

    async def _pull(self, generator: Any) -> AsyncGenerator[Any, None]:
        run: Callable[..., Any] = contextvars.copy_context().run
        step = self._threads.submit(run, next, generator, _END)
        try:
            while (result := await asyncio.wrap_future(step)) is not _END:
                yield result
                step = self._threads.submit(run, next, generator, _END)
        finally:  # A generator cannot be closed in the middle of a step.
            step.add_done_callback(lambda _: self._threads.submit(run, generator.close))


def _body_of(result: Any, response: Any) -> Any:
    """Raises the error that the API gave as a status."""
    status = response.status_code
    if isinstance(result, Response):
        if not hasattr(result, "body"):
            raise ServingError(f"a {type(result).__name__} cannot be sent; yield, or return a Path")
        status, result = max(status, result.status_code), bytes(result.body)
    if status >= 400:
        text = result if isinstance(result, str | bytes) else json_text(result)
        message = text if isinstance(text, str) else text.decode(errors="replace")
        raise ServingError(summary(message, 2000), status)
    return result


def _http_request(api: Api, call: Call, caller: int = 0) -> HttpRequest:
    given, incoming = call.headers, asyncio.Queue[Any]()
    body = b""
    if call.is_route:
        body = http_bodies.body_of(call.inputs[caller])
        given = given | {"content-type": http_bodies.head_of(call.inputs[caller])}
    incoming.put_nowait({"type": "http.request", "body": body})
    headers = [(name.encode(), value.encode()) for name, value in given.items()]
    scope = {"type": "http", "method": "POST", "path": api.method.route, "headers": headers}
    return HttpRequest(scope | {"query_string": call.query.encode("latin-1")}, incoming.get)


async def _run_hooks(target: Any, moment: str) -> None:
    owner = target if isinstance(target, type) else type(target)
    for name in dir(owner):
        member = inspect.getattr_static(owner, name, None)
        marked = (member, getattr(member, "__func__", None)) if callable(member) else ()
        if any(getattr(each, f"__bentoml_{moment}_hook__", False) is True for each in marked):
            await _awaited(getattr(target, name)())


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
