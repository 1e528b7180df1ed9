"""The protocol's calls. Both transports are thin layers over this."""

import asyncio
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from kserve_v2.engine.access import Access
from kserve_v2.engine.extensions.configuration import model_config
from kserve_v2.engine.extensions.outputs import OutputFinisher
from kserve_v2.engine.extensions.shared_memory import SharedMemory
from kserve_v2.engine.extensions.statistics import model_statistics
from kserve_v2.engine.options import Options
from kserve_v2.engine.plans import Plan, make_plan
from kserve_v2.engine.repository.catalog import READY, Catalog, NotLoaded
from kserve_v2.engine.repository.control import Control
from kserve_v2.engine.repository.demand import Demand
from kserve_v2.engine.repository.finder import Finder
from kserve_v2.engine.repository.loader import Loader
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.repository.waiting import WaitingCall
from kserve_v2.engine.supervision.environments import Environments
from kserve_v2.engine.supervision.templates import Templates
from kserve_v2.engine.unsent_replies import UnsentReplies
from kserve_v2.engine.uploads import Uploads
from kserve_v2.observability import logs
from kserve_v2.observability.access_log import with_access_log
from kserve_v2.observability.model_metrics import ModelMetrics
from kserve_v2.observability.route_metrics import CountedRequest, RouteMetrics
from kserve_v2.observability.stats import OTHER, REJECTED
from kserve_v2.observability.tracing import TracedRequest, start_tracing
from kserve_v2.protocol.dialect import Dialect, phrased
from kserve_v2.protocol.errors import ServingError, Unavailable, Unsupported, of_kind, quoted
from kserve_v2.protocol.messages import Handle, InferRequest, Listener, Parameters
from kserve_v2.protocol.parameters import take_declared
from kserve_v2.protocol.schedule import UNSCHEDULED
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.protocol.target import Caller, Target
from kserve_v2.protocol.tasks import task_of
from kserve_v2.protocol.version import __version__

T = TypeVar("T")

_EXTENSIONS = (
    "binary_tensor_data",
    "classification",
    "logging",
    "model_configuration",
    "model_repository",
    "model_repository(unload_dependents)",
    "parameters",
    "schedule_policy",
    "sequence",
    "statistics",
)
# Among a request's headers: the name of another, as it was sent. No real name has a colon.
SPELLING = b":spelling"
NO_CUDA_MEMORY = "CUDA shared memory is not supported; use system shared memory, or send the data"
NO_TRACE = "the trace extension is not supported; Server-Timing and the statistics give the times"


class Service:
    def __init__(self, options: Options, finder: Finder | None = None) -> None:
        self.options = options
        self.max_request_bytes = options.max_request_bytes
        self.stopping = False  # It is no longer ready,
        self.refusing = False  # and then it takes no new work.
        self.grpc_port: int | None = None  # once it is open
        has_keys = options.api_key or options.control_key
        self.access = Access(options.api_key, options.control_key) if has_keys else None
        self.uploads = Uploads(max(options.max_upload_bytes, options.max_request_bytes))
        self.unsent = UnsentReplies()
        self.tracing = start_tracing(options.otlp_endpoint)
        on_demand = options.model_control_mode == "on-demand"
        self.catalog = Catalog(getattr(options.layout, "dialect", Dialect()), on_demand)
        self.model_metrics = ModelMetrics()
        self.route_metrics = None
        if prefix := options.http_metrics_prefix:
            self.route_metrics = RouteMetrics(self.model_metrics, prefix, options.server_name)
        self.shared_memory = SharedMemory(options.allow_client_shm)
        self.templates = Templates(options.debug)
        self.environments = Environments(options)
        self.loader = Loader(self.catalog, self, options)
        self.control = Control(self.catalog, self.loader, finder, options)
        self.demand = None
        if on_demand:
            self.demand = Demand(self.catalog, self.loader, self.control, self.templates, options)
        patterns = {"http": options.http_header_pattern, "grpc": options.grpc_header_pattern}
        self._forwarded = {on: re.compile(each, re.I) for on, each in patterns.items() if each}
        if options.access_log:
            self.infer = with_access_log(self.infer)  # type: ignore[method-assign, assignment]

    async def is_ready(self) -> bool:
        if self.stopping or not self.control.has_started:
            return False
        if self.demand or not self.options.strict_readiness:
            return True
        if self.control.failed_at_start - self.catalog.serving.keys():
            return False
        # An ensemble's steps speak for themselves, and one may have been unloaded on purpose.
        models = [model for model in self.catalog if model.pool]
        asking = [model.is_ready() for model in models if model.description.reports_ready]
        return all(await asyncio.gather(*asking)) and not any(m.scheduler.fault for m in models)

    async def is_model_ready(self, name: str, version: str) -> bool:
        """Raises NotFound for a model that is unknown, or unloaded and not loaded by a call."""
        try:
            return await self.catalog.find(name, version).is_ready() and not self.stopping
        except NotLoaded:
            assert self.demand is not None
            return await self.demand.can_load(name, version) and not self.stopping
        except Unavailable:
            return False

    async def with_model(self, name: str, version: str, read: Callable[[ServedModel], T]) -> T:
        """Loads the model if it is loaded on demand. It is read before it can be evicted."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def resume() -> None:
            if not outcome.cancelled():
                outcome.set_result(read(self.catalog.find(name, version)))

        def fail(error: ServingError) -> None:
            if not outcome.cancelled():
                outcome.set_exception(error.copy())

        try:
            return read(self.catalog.find(name, version))
        except NotLoaded:
            waiting = self.wait_for(name, WaitingCall(resume, fail))
        try:
            return await outcome
        finally:
            waiting.cancel()

    def wait_for(self, name: str, call: WaitingCall) -> Handle:
        """After NotLoaded. It raises if it refuses; else the call hears later."""
        assert self.demand is not None
        return self.demand.wait(name, call)

    def server_metadata(self) -> dict[str, Any]:
        extensions = [*_EXTENSIONS, *["system_shared_memory"] * self.shared_memory.enabled]
        return {
            "name": self.options.server_name,
            "version": self.options.server_version or __version__,
            "extensions": list(dict.fromkeys([*self.options.more_extensions, *extensions])),
        }

    async def model_config(self, name: str, version: str) -> Any:
        return await self.with_model(name, version, model_config)

    async def model_metadata(self, name: str, version: str) -> dict[str, Any]:
        return await self.with_model(name, version, partial(self._metadata, version))

    def _metadata(self, version: str, model: ServedModel) -> dict[str, Any]:
        name, signature = model.name, model.signature
        return {
            "name": name,
            "versions": [version]
            if version
            else list(filter(None, self.catalog.serving.get(name, ()))),
            "platform": signature.platform,
            **({"task": task.name} if (task := task_of(signature)) else {}),
            "inputs": [_tensor_metadata(spec) for spec in signature.inputs],
            "outputs": [_tensor_metadata(spec) for spec in signature.outputs],
            **({"parameters": signature.parameters} if signature.parameters else {}),
            **model.description.metadata,
        }

    def statistics(self, name: str, version: str) -> dict[str, Any]:
        """With no name, of all models; with no version, of all versions."""
        models = [self.catalog.find(name, version)] if name else list(self.catalog)
        if not version and name in self.catalog.serving:
            models = list(self.catalog.serving[name].values())
        return {"model_stats": [model_statistics(model) for model in models]}

    async def index(self, only_ready: bool) -> list[dict[str, Any]]:
        if only_ready:
            return [entry for entry in self.catalog.index() if entry["state"] == READY]
        return await self.control.index()

    async def load(self, name: str, parameters: Parameters) -> None:
        await self.control.load(name, parameters)

    async def unload(self, name: str, parameters: Parameters) -> None:
        await self.control.unload(name, parameters)

    def log_settings(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        if changes := {key: value for key, value in changes.items() if value is not None}:
            logs.check_changes(changes)
            logs.apply_settings(changes)
            for model in self.catalog:
                model.share_log_settings()
        return logs.extension_settings()

    def choose(self, name: str, version: str, chosen: str = "") -> ServedModel:
        """For a caller who decodes before it calls `infer`, and passes on what was `chosen`."""
        rollout = None if version else self.catalog.rollouts.get(name)
        return rollout.draw(chosen) if rollout else self.catalog.find(name, version)

    def infer(self, name: str, version: str, caller: Caller, chosen: str = "") -> Handle:
        """The one entry for inference. It raises if it refuses; else the caller hears later."""
        try:
            model = self.catalog.find(name, version)
        except NotLoaded:
            again = partial(Service.infer, self, name, version, caller, chosen)  # logged once
            return self.wait_for(name, WaitingCall(again, caller.on_error, *caller.peek()))
        if rollout := None if version else self.catalog.rollouts.get(name):
            model = rollout.draw(chosen)
        target, counted, traced = model.target, None, None
        listener: Listener = caller
        if target.dialect.request_metrics:
            label = version or ("None" if caller.transport == "http" else "")
            listener = counted = CountedRequest(self.model_metrics, model, label, caller)
        try:
            if target.signature.streaming and not caller.can_stream:
                raise _streams(name, caller.transport)
            request = caller.decode(target)
            if rollout:
                model = rollout.for_sequence(request, model)
                target = model.target
            if target.dialect.make_id and not request.id:
                request.id = str(uuid.uuid4())
            if self.tracing:
                traced = TracedRequest(self.tracing, model.name, model.version, request, listener)
                listener = traced
            plan: Plan | None = request.form.plan
            if plan is None or plan.target is not target:  # A slow decoding may outlast a reload.
                plan = request.form.plan = make_plan(target, request.form, not request.http)
            request.form = plan.form
            if not plan.is_plain:
                listener = self._follow(plan, model, request, listener)
            if request.streaming:
                request.streaming = target.signature.streams_on_request
            if self.access:
                request.headers = self.access.without_keys(request.headers)
            if self._forwarded:
                self._forward_headers(request, caller.transport, target)
            if traced:
                traced.handle = model.submit(request, listener)
                return traced
            return model.submit(request, listener)
        except Exception as error:
            if isinstance(error, ServingError):
                phrased(error, target.dialect, name)
            if traced:
                traced.fail(str(error), getattr(error, "status", 500))
            if counted:
                counted.count(failed=True)
            model.scheduler.stats.count_failure(
                REJECTED if isinstance(error, Unavailable) else OTHER
            )
            raise

    def _follow(
        self, plan: Plan, model: ServedModel, request: InferRequest, listener: Listener
    ) -> Listener:
        if plan.schedule is not UNSCHEDULED:
            request.schedule = plan.schedule
        if plan.input_regions:
            self.shared_memory.read_inputs(request, plan.input_regions)
        for name, text in plan.null_values.items():
            array = request.inputs[name]
            array.flat[:] = [None if each == text else each for each in array.flat]
        if plan.input_regions or plan.reorders:
            request.inputs = {name: request.inputs[name] for name, _, _ in plan.form.inputs}
        if not plan.classes and not plan.output_regions:
            return listener
        spans = {
            name: self.shared_memory.span(f"output {quoted(name)}", given)
            for name, given in plan.output_regions.items()
        }
        return OutputFinisher(listener, model.description, plan.classes, spans)

    def _forward_headers(self, request: InferRequest, transport: str, target: Target) -> None:
        if pattern := self._forwarded.get(transport):
            spelled = {value.lower(): value for name, value in request.headers if name == SPELLING}
            request.headers = [each for each in request.headers if each[0] != SPELLING]
            parameters = dict(request.form.parameters)
            for raw_name, value in request.headers:
                if pattern.search(name := spelled.get(raw_name, raw_name).decode("latin-1")):
                    parameters[name] = value.decode(errors="replace")
            parameters |= take_declared(target.signature.parameters, parameters)
            request.form = replace(request.form, parameters=parameters)


def _streams(name: str, transport: str) -> Unsupported:
    way = "generate_stream, or gRPC's ModelStreamInfer"
    way = "a call that takes a stream" if transport == "model" else way
    error = Unsupported(f"model {quoted(name)} streams its replies (it is decoupled); use {way}")
    return of_kind(error, f"streams_over_{transport}")


def _tensor_metadata(spec: TensorSpec) -> dict[str, Any]:
    facts = {"columns": list(spec.columns), "schema": spec.schema}
    more = {"parameters": {k: v for k, v in facts.items() if v}} if any(facts.values()) else {}
    return {"name": spec.name, "datatype": spec.datatype.value, "shape": list(spec.shape), **more}
