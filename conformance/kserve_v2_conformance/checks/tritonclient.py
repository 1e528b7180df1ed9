"""Stock tritonclient, the client that most callers use."""

import asyncio
import importlib
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from kserve_v2_conformance.registry import SHOULD, TRANSPORTS, check, practice
from kserve_v2_conformance.tensors import compare
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Failure, NoReply, Skip, expect, require, shown
from kserve_v2_conformance.wires.base import BINARY, GRPC, JSON, RAW
from kserve_v2_conformance.wires.grpc import grpc_address

_STOCK = practice("most callers use tritonclient")


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError):
        raise Skip("tritonclient is not installed; install the conformance extra") from None
    except TypeError:
        raise Skip("another package here has claimed tritonclient's protobuf names") from None


def _connect(t: Tester, module: Any, aio: bool) -> Any:
    options = t.server.options
    if t.wire.transport == GRPC:
        address, tls = grpc_address(options)
        return module.InferenceServerClient(
            address,
            ssl=tls,
            root_certificates=options.ca_cert,
            private_key=options.client_key or options.client_cert,
            certificate_chain=options.client_cert,
            channel_args=[("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)],
        )
    url, context = t.http.host + t.http.prefix, t.http.tls
    if aio:
        return module.InferenceServerClient(
            url, conn_timeout=options.timeout, ssl=bool(context), ssl_context=context
        )
    return module.InferenceServerClient(
        url,
        connection_timeout=options.timeout,
        network_timeout=options.timeout,
        ssl=bool(context),
        ssl_context_factory=context and (lambda *_, **__: context),
    )


def _drive(t: Tester, aio: bool, scenario: Callable[[Any, Any], Any]) -> None:
    """Run `await scenario(module, call)`, which is written once for the sync and aio clients."""
    module = _import(f"tritonclient.{t.wire.transport}{'.aio' if aio else ''}")
    options = t.server.options
    usual: dict[str, Any] = {"headers": {k.lower(): v for k, v in options.headers.items()}}
    if t.wire.transport == GRPC:
        usual["client_timeout"] = options.timeout

    async def main() -> None:
        client = _connect(t, module, aio)

        async def call(method: str, *arguments: Any, **more: Any) -> Any:
            try:
                return await _result(getattr(client, method)(*arguments, **usual, **more))
            except Exception as error:
                if isinstance(error, TimeoutError) or "DEADLINE_EXCEEDED" in str(error):
                    raise NoReply(f"none to {method} in time", timed_out=True) from None
                if isinstance(error, OSError):
                    raise NoReply(shown(error)) from None
                raise Failure(f"{method} to succeed", shown(str(error))) from None

        try:
            await scenario(module, call)
        finally:
            await _result(client.close())

    t.wire.last_command = None
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(main())
    else:  # The runner was called from async code.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, main()).result()


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _reads_health_and_metadata(t: Tester, aio: bool) -> None:
    async def scenario(module: Any, call: Any) -> None:
        expect("is_server_live to give", await call("is_server_live"), True)
        expect("is_model_ready to give", await call("is_model_ready", t.model.name), True)
        await call("get_server_metadata")
        metadata = await call("get_model_metadata", t.model.name)
        name = metadata.get("name") if isinstance(metadata, dict) else metadata.name
        expect("the model's name", name, t.model.name)

    _drive(t, aio, scenario)


def _infers(t: Tester, aio: bool) -> None:
    request, usual, encoding = t.request(), t.stable_baseline(), t.wire.encoding
    if any(each.parameters for each in request.inputs) or any(request.output_parameters.values()):
        raise Skip("tritonclient cannot send the sample's tensor parameters")
    if any(each.datatype == "BF16" for each in (*request.inputs, *usual.outputs)):
        raise Skip("how tritonclient takes BF16 depends on its version")
    form = {} if encoding == RAW else {"binary_data": encoding == BINARY}

    async def scenario(module: Any, call: Any) -> None:
        numpy, utils = _import("numpy"), _import("tritonclient.utils")
        inputs = [
            module.InferInput(each.name, each.shape, each.datatype) for each in request.inputs
        ]
        for entry, tensor in zip(inputs, request.inputs, strict=True):
            array = numpy.array(tensor.values, utils.triton_to_np_dtype(tensor.datatype))
            entry.set_data_from_numpy(array.reshape(tensor.shape), **form)
        outputs = [module.InferRequestedOutput(each.name, **form) for each in usual.outputs]
        result = await call(
            "infer", request.model, inputs, outputs=outputs, parameters=request.parameters or None
        )
        for expected in usual.outputs:
            try:
                array = result.as_numpy(expected.name)
            except ValueError as error:
                raise Failure(f"as_numpy to read {expected.name!r}", shown(str(error))) from None
            require(array is not None, f"as_numpy to find {expected.name!r}", None)
            values = [v.encode() if isinstance(v, str) else v for v in array.ravel().tolist()]
            compare(expected, replace(expected, shape=list(array.shape), values=values))

    _drive(t, aio, scenario)


@check(SHOULD, _STOCK, TRANSPORTS, per=None)
def tritonclient_reads_metadata(t: Tester) -> None:
    """tritonclient reads health, server metadata and model metadata."""
    _reads_health_and_metadata(t, aio=False)


@check(SHOULD, _STOCK, TRANSPORTS, per=None)
def tritonclient_aio_reads_metadata(t: Tester) -> None:
    """tritonclient's asyncio clients read health, server metadata and model metadata."""
    _reads_health_and_metadata(t, aio=True)


@check(SHOULD, _STOCK, (JSON, BINARY, RAW))
def tritonclient_infers(t: Tester) -> None:
    """tritonclient gets the usual answer, as numpy arrays."""
    _infers(t, aio=False)


@check(SHOULD, _STOCK, (JSON, BINARY, RAW))
def tritonclient_aio_infers(t: Tester) -> None:
    """tritonclient's asyncio clients get the usual answer, as numpy arrays."""
    _infers(t, aio=True)
