"""The model that serves a typed function, or the typed `predict` method of a plain class."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kserve_v2 import (
    Context,
    InvalidRequest,
    LoadError,
    Model,
    Request,
    ServerHandle,
    ServingError,
    TensorSpec,
)
from kserve_v2.plugins import AS_JSON
from kserve_v2_adapters.common.hints import batches
from kserve_v2_adapters.common.hints.arguments import read_values
from kserve_v2_adapters.common.hints.fields import NUMBERS, Field
from kserve_v2_adapters.common.hints.results import chosen, is_table, json_text, with_index
from kserve_v2_adapters.common.tensors import Tensors, bad_input, listed, quoted
from kserve_v2_adapters.frameworks.python.hints import Hints

Arguments = dict[str, Any]


def function_model(given: Any) -> Model:
    """`given` is a function, a class with a `predict` method, or an object with one."""
    function = getattr(given, "predict", given)
    if not callable(function) or (function is given and isinstance(given, type)):
        raise TypeError(f"a model is a function, or has a predict method; got {given!r}")
    is_async = _is(function, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if hasattr(function, "max_batch_size"):
        return (AsyncBatchedFunction if is_async else BatchedFunction)(given, function)
    return (AsyncFunction if is_async else Function)(given, function)


class Function(Model):
    is_function = True
    check_inputs = check_outputs = False  # The hints do that.

    def __init__(self, given: Any, function: Callable[..., Any]) -> None:
        self._given, self._function = given, function
        self._is_batched = hasattr(function, "max_batch_size")
        self.max_batch_size = getattr(function, "max_batch_size", 0)
        self.streaming = _is(function, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        self.oversize = "whole"  # so that a message counts rows as their caller does

    def load(self) -> None:
        if isinstance(self._given, type):
            self._function = self._instance_of(self._given).predict
        elif self.options:
            raise LoadError(
                "a function takes no [options]; write a class whose __init__ takes "
                f"{listed(self.options)}"
            )
        if self.max_batch_size and not self._is_batched:
            raise LoadError("max_batch_size needs @kserve_v2.batched on a predict that takes lists")
        self._hints = Hints(self._function, self.streaming)
        self._fields = self._hints.parameters
        self._names = {each.name for each in self._fields}
        self._declare()

    def _declare(self) -> None:
        self.inputs = [each.described_spec for each in self._fields]
        results = self._hints.results
        shape, schema = [-1 if self._is_batched else 1], results.whole.described
        whole = TensorSpec(AS_JSON, "BYTES", shape, default=False, json=True, schema=schema)
        self.outputs = [*(each.described_spec for each in results.fields), whole]

    def _instance_of(self, kind: type) -> Any:
        signature, given = inspect.signature(kind, eval_str=True), dict(self.options)
        for name, each in signature.parameters.items():
            if each.annotation is ServerHandle:
                given[name] = self.server
        try:
            signature.bind(**given)
        except TypeError as error:
            fault = f"{kind.__name__}() gets its arguments from [options] in model.toml: {error}"
            raise LoadError(fault) from None
        return kind(**given)

    def predict(self, inputs: Tensors, context: Context) -> Any:
        request = context.request
        result = self._function(**self._arguments(request))
        reply = partial(self._reply, request)
        if self.streaming:
            return (_each if inspect.isgenerator(result) else _each_async)(reply, result)
        return _when_done(reply, result) if inspect.isawaitable(result) else reply(result)

    def _arguments(self, request: Request) -> Arguments:
        """A request parameter may stand in for an input."""
        named = {k: v for k, v in request.parameters.items() if k in self._names}
        for name in named.keys() & request.inputs.keys():
            raise bad_input(name, "it is also a parameter of the request; send it once")
        fields = [each for each in self._fields if each.name not in named]
        arguments = self._hints.arguments(read_values(fields, request.inputs) | named)
        for name, kind in self._hints.supplied.items():
            arguments[name] = request if kind is Request else self.server
        return arguments

    def _reply(self, request: Request, returned: Any) -> Tensors:
        result, wanted = self._hints.result(with_index(returned)), request.outputs
        reply = {} if wanted == (AS_JSON,) else self._hints.results.tensors(result)
        if AS_JSON in wanted:
            rows = result.to_dict("records") if self._is_batched and is_table(result) else result
            texts = list(map(json_text, rows)) if self._is_batched else [json_text(result)]
            reply[AS_JSON] = np.array(texts, object)
        return chosen(reply, wanted, self.outputs)


class AsyncFunction(Function):
    async def execute(self, requests: Sequence[Request]) -> None:
        if (pending := super().execute(requests)) is not None:
            await pending


class _Batch(NamedTuple):
    requests: list[Request]
    calls: list[Arguments]  # several, if one request has more rows than the limit
    rows_by_request: list[int]
    rows_by_call: list[int]


class BatchedFunction(Function):
    """Its lists have rows. Its other parameters are request parameters, which a batch shares."""

    def _declare(self) -> None:
        super()._declare()
        rows = [each for each in self._fields if _has_rows(each) and not each.optional]
        if not rows or self.streaming or Request in self._hints.supplied.values():
            raise LoadError(
                "a batched predict takes a list, an array or a DataFrame, and returns as many "
                "rows; it cannot stream or take a Request"
            )
        self._lists = [each.name for each in rows]
        self.inputs = [each.described_spec for each in rows]
        self.request_parameters = {e.name: _shared(e) for e in self._fields if e not in rows}

    def execute(self, requests: Sequence[Request]) -> Awaitable[None] | None:
        for batch in self._batches(requests):
            self._answer(batch, [self._function(**each) for each in batch.calls])
        return None

    def _batches(self, requests: Sequence[Request]) -> Iterator[_Batch]:
        """Of the requests whose values can be joined. A bad one fails here, alone."""
        groups: dict[Any, dict[Request, Arguments]] = {}
        for request in requests:
            try:
                arguments = self._arguments(request)
                self._count_rows(arguments)
            except InvalidRequest as error:
                request.fail(error)
            else:
                form = tuple(batches.form_of(arguments[name], 0) for name in self._lists)
                groups.setdefault(form, {})[request] = arguments
        for group in groups.values():
            members = list(group.values())
            joined = [batches.join([each[name] for each in members], 0) for name in self._lists]
            pieces = [batches.pieces(each, 0, self.max_batch_size) for each in joined]
            calls = [
                members[0] | dict(zip(self._lists, piece, strict=True))
                for piece in zip(*pieces, strict=True)
            ]
            rows = [list(map(self._count_rows, each)) for each in (members, calls)]
            yield _Batch(list(group), calls, *rows)

    def _count_rows(self, arguments: Arguments) -> int:
        first, rows = self._lists[0], batches.size_of(arguments[self._lists[0]], 0)
        for name in self._lists:
            if (size := batches.size_of(arguments[name], 0)) is None:
                raise bad_input(name, "the model takes rows; send a list")
            if size != rows:
                raise bad_input(name, f"it has {size} rows, but {quoted(first)} has {rows}")
        return rows or 0

    def _answer(self, batch: _Batch, results: list[Any]) -> None:
        for result, rows in zip(results, batch.rows_by_call, strict=True):
            batches.cut(result, [rows], 0)  # One call's extra row must not hide another's lack.
        shares = batches.cut(
            batches.join(list(map(with_index, results)), 0), batch.rows_by_request, 0
        )
        for request, share in zip(batch.requests, shares, strict=True):
            try:
                request.send(self._reply(request, share))
            except ServingError as error:
                request.fail(error)


class AsyncBatchedFunction(BatchedFunction):
    async def execute(self, requests: Sequence[Request]) -> None:
        for batch in self._batches(requests):
            self._answer(batch, [await self._function(**each) for each in batch.calls])


def _has_rows(field: Field) -> bool:
    return bool(field.depth) or field.kind in ("tensor", "dataframe")


def _shared(field: Field) -> dict[str, Any]:
    if field.depth or field.kind not in (*NUMBERS, "string"):
        raise LoadError(
            f"parameter {quoted(field.name)} of a batched predict must be a list with no default, "
            "or else a bool, an int, a float or a str"
        )
    described = {key: each for key, each in field.described.items() if key != "anyOf"}
    schema = {key: each for key, each in field.schema.items() if key != "title"} | described
    return {key: each for key, each in schema.items() if each is not None}


def _is(function: Any, *tests: Callable[[Any], bool]) -> bool:
    return any(test(function) or test(inspect.unwrap(function)) for test in tests)


def _each(reply: Callable[[Any], Tensors], results: Any) -> Generator[Tensors, None, None]:
    with closing(results):
        yield from map(reply, results)


async def _each_async(
    reply: Callable[[Any], Tensors], results: Any
) -> AsyncGenerator[Tensors, None]:
    async with aclosing(results):
        async for result in results:
            yield reply(result)


async def _when_done(reply: Callable[[Any], Tensors], result: Awaitable[Any]) -> Tensors:
    return reply(await result)
