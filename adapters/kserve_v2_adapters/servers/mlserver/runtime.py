"""Runs an MLServer runtime as a model."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pydantic import ValidationError

from kserve_v2 import LoadError, Model, Request, ServingError, TensorSpec
from kserve_v2_adapters.servers.mlserver import aliases
from kserve_v2_adapters.servers.mlserver.answers import Answer
from kserve_v2_adapters.servers.mlserver.cloud_events import CloudEvents
from kserve_v2_adapters.servers.mlserver.interface import MLModel, ModelSettings, metrics
from kserve_v2_adapters.servers.mlserver.interface.errors import MLServerError, ModelNotReady
from kserve_v2_adapters.servers.mlserver.interface.handlers import get_custom_handlers
from kserve_v2_adapters.servers.mlserver.interface.logging import logger
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest, MetadataTensor
from kserve_v2_adapters.servers.mlserver.interface.utils import generate_uuid
from kserve_v2_adapters.servers.mlserver.payloads import common_headers, mergeable, to_payload

STREAM_CONCURRENCY = 64
_TABLE_RUNTIMES = tuple(
    f"mlserver.runtimes.{name}" for name in ("sklearn", "xgboost", "lightgbm", "catboost", "mlflow")
)


class RuntimeModel(Model):
    check_inputs = False
    check_outputs = False

    async def load(self) -> None:
        aliases.install()
        logger.setLevel(logging.DEBUG)  # The server's own level filters it.
        settings = self._read_settings()
        metrics.attach(self.server, settings.name, settings.version or "")
        self._events = CloudEvents(self.options["server_name"], settings.name)
        try:
            self._runtime = runtime = _build(settings)
            # With its default worker pool, MLServer serves a runtime whose load returns nothing.
            loaded: object = await runtime.load()
        except MLServerError as error:
            raise LoadError(str(error)) from error
        runtime.ready = loaded is None or bool(loaded)
        if not runtime.ready:
            self.load_notes = [f"load() returned {loaded!r}, so it is not ready; return True"]
        await self._describe()
        has_columns = all(len(spec.shape) == 1 for spec in self.inputs)
        self.takes_table = has_columns and type(runtime).__module__.endswith(_TABLE_RUNTIMES)
        self._add_routes()
        if type(runtime).predict_stream is not MLModel.predict_stream:
            self.streams_on_request = True
            self.max_concurrency = STREAM_CONCURRENCY

    async def unload(self) -> None:
        await self._runtime.unload()

    def report_ready(self) -> bool:
        return bool(self._runtime.ready)

    async def execute(self, requests: Sequence[Request]) -> None:
        if requests[0].streaming:
            await self._stream(requests[0])
            return
        if calls := [request for request in requests if request.http]:
            await asyncio.gather(*map(self._handle, calls))
        inferences = [request for request in requests if not request.http]
        # A built-in runtime may know that a request's inputs are not rows.
        for group in mergeable(inferences, getattr(self._runtime, "_may_merge", None)):
            try:
                await self._predict(group)
            except Exception as error:
                if len(group) > 1:
                    raise _for_caller(error) from error.__cause__  # to run in smaller groups
                group[0].fail(_for_caller(error))

    async def _predict(self, requests: Sequence[Request]) -> None:
        self._check_ready()
        first = requests[0]
        payload = self._payload(requests, first.id if len(requests) == 1 else generate_uuid())
        answer = Answer.of(await self._runtime.predict(payload))
        if len(requests) == 1:
            answer.send(first, self._events.for_response(first.id))
            return
        sizes = [request.rows.stop - request.rows.start for request in requests]
        answer.check_rows(sum(sizes))
        start = 0
        for request, size in zip(requests, sizes, strict=True):
            answer.send(request, self._events.for_response(request.id), slice(start, start + size))
            start += size

    async def _stream(self, request: Request) -> None:
        async def payloads() -> AsyncIterator[InferenceRequest]:
            yield self._payload([request], request.id)
            async for later in request.follow_ups():
                yield self._payload([later], request.id)

        responses = self._runtime.predict_stream(payloads())
        try:
            self._check_ready()
            async for response in responses:
                Answer.of(response).send(
                    request, self._events.for_response(request.id), final=False
                )
                await request.drain()
                if request.cancelled:
                    break
        except MLServerError as error:
            request.fail(_for_caller(error))
        else:
            request.finish()
        finally:
            if hasattr(responses, "aclose"):
                await responses.aclose()

    async def _handle(self, request: Request) -> None:
        try:
            await self._routes.answer(request)
        except Exception as error:
            request.fail(_for_caller(error))

    def _payload(self, requests: Sequence[Request], id: str) -> InferenceRequest:
        return to_payload(requests, id, common_headers(requests) | self._events.for_request(id))

    def _check_ready(self) -> None:
        if not self._runtime.ready:
            raise ModelNotReady(self._runtime.name, self._runtime.version)

    def _read_settings(self) -> ModelSettings:
        source = self.options["settings_file"]
        try:
            settings = ModelSettings.model_validate(self.options["settings"])
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise LoadError(f"{source or 'MLSERVER_MODEL_*'}: {place}: {fault['msg']}") from None
        settings._source = str(source) or None
        return settings

    async def _describe(self) -> None:
        metadata = await self._runtime.metadata()
        self.platform = metadata.platform
        self.inputs = self._specs(metadata.inputs)
        self.outputs = self._specs(metadata.outputs)
        self.reported_metadata = metadata.model_dump(exclude={"name"})

    def _specs(self, tensors: Sequence[MetadataTensor] | None) -> list[TensorSpec]:
        """Settings are often wrong about shapes, and must not stop the model from loading."""
        specs = {}
        for tensor in tensors or ():
            shape = [max(size, -1) for size in tensor.shape]
            if tensor.name:
                specs[tensor.name] = TensorSpec(tensor.name, str(tensor.datatype), shape)
        return list(specs.values())

    def _add_routes(self) -> None:
        if handlers := get_custom_handlers(self._runtime):
            # FastAPI is slow to import.
            from kserve_v2_adapters.servers.mlserver.custom_routes import CustomRoutes

            self._routes = CustomRoutes(handlers)
            self.http_routes = [(each.rest_method.upper(), each.rest_path) for each, _ in handlers]


def _build(settings: ModelSettings) -> MLModel:
    try:
        runtime: Any = settings.implementation(settings)
    except ImportError as error:
        module = error.name or ""
        if module.startswith("mlserver."):
            raise LoadError(str(error)) from error
        if module.startswith(aliases.INTERFACE):
            fault = str(error).partition(" (")[0].replace(aliases.INTERFACE, "mlserver")
            raise LoadError(f"{fault}; {aliases.SUPPLIED}") from error
        if module.startswith("mlserver_") and isinstance(error, ModuleNotFoundError):
            raise LoadError(
                f"the runtime {module} is not built in, as sklearn, xgboost, lightgbm, catboost, "
                "mlflow and huggingface are; load the model in an MLModel subclass of your own, "
                'and name that as the "implementation"'
            ) from error
        raise
    if not isinstance(runtime, MLModel):
        raise LoadError(f"{settings.implementation_} must derive from mlserver.MLModel")
    return runtime


def _for_caller(error: Exception) -> Exception:
    if not isinstance(error, MLServerError):
        return error
    # A subclass need not have called __init__.
    status = getattr(error, "status_code", 400)
    return ServingError(str(error), status if 400 <= status <= 599 else 500)
