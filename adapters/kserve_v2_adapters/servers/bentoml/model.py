"""The model that serves one API of a BentoML service."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kserve_v2 import LoadError, Model, Request
from kserve_v2_adapters.common.hints.results import chosen
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import Tensors, listed, quoted, summary
from kserve_v2_adapters.servers.bentoml.outline import HOW_TO_DECLARE

if TYPE_CHECKING:
    from kserve_v2_adapters.servers.bentoml.api import Api

_USED_SETTINGS = {"threads", "traffic"}
_SERVERS_ROUTES = re.compile(r"/predictions/.+|/v1/models/.+:(predict|explain)|/v2/models/.+")


class BentoModel(Model):
    platform = "bentoml"
    # A hint may leave the datatype or the shape open, so the specs only describe.
    check_inputs = check_outputs = False

    async def load(self) -> None:
        self._cleanup = ExitStack()
        service = self._import_service()
        # These import BentoML, which had to be set up first.
        from kserve_v2_adapters.servers.bentoml import api, instance, pages, relay

        place = self.options["bentoml"]
        if unread := service.apis.keys() ^ set(place["apis"]):
            raise LoadError(
                f"reading the source cannot tell whether the service has the APIs "
                f"{listed(sorted(unread))}; {HOW_TO_DECLARE}"
            )
        self._api = api.Api(place["api"], service.apis[place["api"]])
        self._key = place["relay_key"]
        self._configure(service, self._api)
        self._relay = relay.Relay(self.server, place["home"], self._key)
        self._instance = instance.Instance(service) if place["is_home"] else None
        self.http_routes = [("POST", pages.path_of(service, self._api.method.route))]
        if self._instance:
            self._pages = pages.pages_of(service, self._instance)
            self.http_routes += [("GET", path) for path in self._pages]
            relays_streams = any(method.is_stream for method in service.apis.values())
            self.streams_on_request = relays_streams and not self.streaming
            self.load_notes, self.load_warnings = _notes(service), _warnings(service)
            await self._instance.start()

    async def unload(self) -> None:
        with self._cleanup:
            if self._instance:
                await self._instance.stop()

    async def report_ready(self) -> bool:
        return await (self._instance or self._relay).is_ready()

    async def execute(self, requests: Sequence[Request]) -> None:
        from kserve_v2_adapters.servers.bentoml import http_bodies
        from kserve_v2_adapters.servers.bentoml.relay import answer_relayed

        # Requests share a call only if their parameters agree.
        if self._instance and self._key in requests[0].parameters:
            for request in requests:
                await answer_relayed(self._instance, request, self._key)
            return
        calls: dict[bool, list[Request]] = {False: [], True: []}  # by whether on its own route
        for request in requests:
            if request.http and request.http[0] == "GET":
                page = await http_bodies.whole(await self._pages[request.http[1]]())
                http_bodies.to_caller(request, page, True)
            elif self._api.method.batchable:
                calls[bool(request.http)].append(request)
            else:
                await self._answer([request])
        for group in filter(None, calls.values()):
            await self._answer(group)

    async def _answer(self, requests: Sequence[Request]) -> None:
        from kserve_v2_adapters.servers.bentoml import http_bodies
        from kserve_v2_adapters.servers.bentoml.instance import Call

        first, ended = requests[0], False

        async def answer(outputs: list[Tensors], headers: dict[str, str], final: bool) -> None:
            nonlocal ended
            for request, tensors in zip(requests, outputs, strict=True):
                request.response_headers.update(headers)
                (http_bodies.to_caller if request.http else self._send)(request, tensors, final)
                if not (ended := final):
                    await request.drain()

        inputs = [http_bodies.from_caller(each) if each.http else each.inputs for each in requests]
        query, limit = first.query_string.decode("latin-1"), self.max_batch_size
        call = Call(self._api.name, inputs, first.headers, query, limit, bool(first.http))
        await (self._instance or self._relay).run(call, answer)
        if self.streaming and not ended:
            first.finish()

    def _send(self, request: Request, reply: Tensors, final: bool) -> None:
        request.send(chosen(reply, request.outputs, self.outputs), final=final)

    def _import_service(self) -> Any:
        if getattr(self, "isolation", "") == "thread":
            raise LoadError('a BentoML service needs its own process; remove isolation = "thread"')
        for name, value in self.options["bentoml"]["envs"].items():
            os.environ.setdefault(name, value)
        os.environ["BENTOML_DO_NOT_TRACK"] = "true"
        sys.dont_write_bytecode = True
        if "BENTOML_HOME" not in os.environ and not Path("~/bentoml/models").expanduser().is_dir():
            # BentoML would make its home folder, and there is no model store to read.
            home = tempfile.TemporaryDirectory(prefix="kserve-v2-bentoml-")
            os.environ["BENTOML_HOME"] = self._cleanup.enter_context(home)
        bentoml = require("bentoml", extra="bentoml", packages="bentoml")
        bentoml.server_context.worker_index = self.instance_index + 1
        try:
            return bentoml.load(str(self.file), standalone_load=True)
        except bentoml.exceptions.BentoMLException as error:
            raise LoadError(f"{self.file}: {summary(error)}") from None

    def _configure(self, service: Any, api: "Api") -> None:
        method = api.method
        self.inputs, self.streaming = api.inputs, method.is_stream
        self.outputs = [field.spec for field in api.results.fields]
        self.timeout_ms = service.config.get("traffic", {}).get("timeout", 0) * 1000
        self.oversize = "whole"
        self.forward_credentials = bool(method.ctx_param)  # It may check them itself.
        if method.batchable:
            self.max_batch_size = self.max_batch_size or method.max_batch_size
            # A call has one context, which must not be another caller's.
            self.merge_requests = not method.ctx_param
            (field,) = api.parameters
            if method.batch_dim == (0, 0) and (field.depth or field.kind == "tensor"):
                self.oversize = "split"


def _notes(service: Any) -> list[str]:
    unused = sorted(service.config.keys() - _USED_SETTINGS)
    note = f"the service's settings {listed(unused)} have no effect; use model.toml"
    return [note] if unused else []


def _warnings(service: Any) -> list[str]:
    """What would make BentoML answer a caller differently."""
    from kserve_v2_adapters.servers.bentoml.pages import path_of

    warnings = []
    for each in service.all_services().values():
        if each.middlewares:
            warnings.append(f"the middleware of {quoted(each.name)} does not run; use a proxy")
        if getattr(each, "cmd", None) or hasattr(each.inner, "__command__"):
            warnings.append(f"the command of {quoted(each.name)} is not started; run it yourself")
    if paths := [path for _, path, _ in service.mount_apps]:
        warnings.append(f"the apps mounted at {listed(paths)} are not served; make them APIs")
    routes = (path_of(service, method.route) for method in service.apis.values())
    if taken := list(filter(_SERVERS_ROUTES.fullmatch, routes)):
        warnings.append(f"the routes {listed(taken)} are the server's own; choose other paths")
    if tasks := [name for name, method in service.apis.items() if method.is_task]:
        warnings.append(f"the tasks {listed(tasks)} cannot be submitted; call them, and wait")
    return warnings
