"""A script as one worker, which holds all of its models under their own names."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from kserve_v2 import LoadError, Model, Request, ServingError, TensorSpec
from kserve_v2_adapters.common.loading import check_options
from kserve_v2_adapters.common.tensors import listed, quoted
from kserve_v2_adapters.servers.kserve.scripts import replies
from kserve_v2_adapters.servers.kserve.scripts.app import call_app, middleware_warnings, own_routes
from kserve_v2_adapters.servers.kserve.scripts.batches import predict_together
from kserve_v2_adapters.servers.kserve.scripts.calls import Call
from kserve_v2_adapters.servers.kserve.scripts.running import blocks_left_early, run_script

log = logging.getLogger("kserve_v2.adapters")

_LOAD, _UNLOAD = (f"/v2/repository/models/{{name}}/{each}" for each in ("load", "unload"))
_PREDICT = "/v1/models/{name}:predict"
_CALLS: dict[str, Callable[[Call], Awaitable[None]]] = {
    "": Call.infer_tensors,
    _PREDICT: Call.predict,
    "/v1/models/{name}:explain": Call.explain,
    "/v2/models/{name}/infer": Call.infer,
    replies.GRPC_PATH: Call.infer_over_grpc,
}


class ScriptModel(Model):
    platform = "kserve"
    check_inputs = False
    check_outputs = False
    reads_predictions = True
    oversize = "whole"
    max_concurrency = 256  # Transformers and streams mostly wait.

    def load(self) -> Awaitable[None]:
        """The script runs with no event loop around it, on the thread that will call its models."""
        check_options(self.options, {"arguments": list, "ignore_middleware": bool})
        if getattr(self, "response_cache", False):
            raise LoadError("a KServe script's answers cannot be cached; remove response_cache")
        started = run_script(self.file, list(map(str, self.options.get("arguments", ()))))
        self._server, self._plane = started.server, started.server.dataplane
        self.load_warnings = blocks_left_early(started)
        if getattr(self._server, "ssl_certfile", None):
            raise LoadError("the script's TLS is not used; give --tls-cert and --tls-key instead")
        self.streams_on_request = not self.max_batch_size
        if self.max_batch_size and "max_concurrency" not in vars(self):
            self.max_concurrency = 1  # Batches form while the worker is busy.
        vars(self)["execute"] = (
            self._execute
        )  # Had it been async all along, a loop would be running.
        return self._start(started.models)

    async def _start(self, models: Any) -> None:
        from kserve import ModelRepository
        from kserve.model import InferenceModel
        from kserve.model_server import app

        server, registry = self._server, self._server.registered_models
        self._predictor = self._plane.predictor_config
        server.setup_event_loop()
        server._register_and_check_atleast_one_model_is_ready(models)
        self._engines = [asyncio.create_task(self._run_engine(each)) for each in server.servers]
        for name, model in registry.get_models().items():
            if not isinstance(model, InferenceModel):
                raise LoadError(
                    f"model {quoted(name)} is not a kserve.Model, which alone is served"
                )
        self._loads = type(registry) is not ModelRepository
        self._unloaded = set[str]()
        vars(self).setdefault("instances", 1 if self._loads else server.workers)
        if self._loads and self.instances > 1:  # type: ignore[attr-defined]
            raise LoadError(
                "a script with its own ModelRepository has one instance; remove instances"
            )
        self._app, ignores = app, self.options.get("ignore_middleware", False)
        self.load_warnings = [*self.load_warnings, *middleware_warnings(app, ignores)]
        self.http_routes = own_routes(app) + [("POST", _LOAD), ("POST", _UNLOAD)] * self._loads
        self.held_models = {name: await self._metadata(name) for name in registry.get_models()}
        if len(self.held_models) == 1:
            [only] = self.held_models.values()
            with suppress(ValueError, LookupError, TypeError):  # KServe never reads them either.
                self.inputs, self.outputs = _specs(only["inputs"]), _specs(only["outputs"])

    async def _run_engine(self, engine: Awaitable[None]) -> None:
        try:
            await engine
        except Exception:
            log.exception("an engine failed, which ends its worker")
            logging.shutdown()
            os._exit(1)

    async def unload(self) -> None:
        from kserve.utils.inference_client_factory import InferenceClientFactory

        for name in list(self._server.registered_models.get_models()):
            self._server.registered_models.unload(name)
        await InferenceClientFactory().close()

    async def report_ready(self) -> bool:
        self._enter_context()
        return bool(await self._plane.ready())

    async def report_held_ready(self, name: str) -> bool:
        self._enter_context()
        await self._restore(name)
        return bool(await self._plane.model_ready(name))

    def _enter_context(self) -> None:
        """A probe comes from a thread that has none of the script's context."""
        from kserve.context import set_predictor_config

        set_predictor_config(self._predictor)

    async def _execute(self, requests: Sequence[Request]) -> None:
        calls = list(map(self._call_for, requests))
        if len(calls) == 1:
            return await self._answer(calls[0])
        joinable = [each for each in calls if await self._can_join(each)]
        others = [self._answer(each) for each in calls if each not in joinable]
        await asyncio.gather(predict_together(joinable, self.max_batch_size, self._answer), *others)
        return None

    def _call_for(self, request: Request) -> Call:
        headers, names = request.headers, self._server.registered_models.get_models()
        only = next(iter(names)) if len(names) == 1 else ""
        return Call(self._plane, headers.pop(":model", only), request, headers)

    async def _can_join(self, call: Call) -> bool:
        with suppress(Exception):  # Alone, the call will report it.
            return _path_of(call) == _PREDICT and await self._plane.model_ready(call.name, True)
        return False

    async def _answer(self, call: Call) -> None:
        try:
            if (path := _path_of(call)) in _CALLS:
                await self._check_ready(call, path)
                await _CALLS[path](call)
            elif path in (_LOAD, _UNLOAD):
                await (self._load_model if path == _LOAD else self._unload_model)(call)
            else:
                await call_app(self._app, call.request)
        except Exception as error:
            replies.fail(call.request, error)

    async def _check_ready(self, call: Call, path: str) -> None:
        if not call.name:
            names = listed(self._server.registered_models.get_models())
            raise ServingError(f"call one of the script's models by its name: {names}", 404)
        await self._restore(call.name)
        # Over gRPC, KServe loads an unhealthy model again.
        if path != replies.GRPC_PATH and not await self._plane.model_ready(call.name, True):
            from kserve.errors import ModelNotReady

            raise ModelNotReady(call.name)

    async def _restore(self, name: str) -> None:
        """A worker that replaces another lacks the models that calls had loaded."""
        is_lost = self._loads and self._server.registered_models.get_model(name) is None
        if is_lost and name not in self._unloaded:
            await self._server.model_repository_extension.load(name)

    async def _load_model(self, call: Call) -> None:
        await self._server.model_repository_extension.load(call.name)
        self._unloaded.discard(call.name)
        replies.send(call.request, await self._metadata(call.name), {})

    async def _unload_model(self, call: Call) -> None:
        self._unloaded.add(call.name)
        if self._server.registered_models.get_model(call.name) is not None:
            await self._server.model_repository_extension.unload(call.name)
        replies.send(call.request, {}, {})

    async def _metadata(self, name: str) -> dict[str, Any]:
        metadata = await self._plane.model_metadata(name)
        return {key: metadata[key] for key in ("platform", "inputs", "outputs")}


def _path_of(call: Call) -> str:
    path = call.request.http[1] if call.request.http else ""
    return _PREDICT if path.startswith("/predictions/") else path


def _specs(types: Sequence[Any]) -> list[TensorSpec]:
    return [TensorSpec(each["name"], each["datatype"], each["shape"]) for each in types]
