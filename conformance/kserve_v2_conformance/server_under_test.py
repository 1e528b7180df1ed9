"""The server under test: reaching it, and finding its models."""

import re
import time
from contextlib import suppress
from typing import Any

from kserve_v2_conformance.model_under_test import ModelUnderTest
from kserve_v2_conformance.options import CannotTest, Options
from kserve_v2_conformance.samples import Sample, read_sample
from kserve_v2_conformance.verdicts import Failure, NoReply
from kserve_v2_conformance.wires.base import BINARY, GRPC, HTTP, JSON, RAW, TYPED, Reply, Wire
from kserve_v2_conformance.wires.grpc import GrpcWire, open_channel
from kserve_v2_conformance.wires.http import HttpWire

_REFUSED = ("HTTP 401", "HTTP 403", "UNAUTHENTICATED", "PERMISSION_DENIED")


class ServerUnderTest:
    def __init__(self, options: Options) -> None:
        if not options.http and not options.grpc:
            raise CannotTest("give the server's address with --http URL, --grpc HOST:PORT or both")
        for name, value in options.headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
                raise CannotTest(f"the header {name!r} must be printable ASCII, on one line")
        self.options = options
        self._samples = [read_sample(argument) for argument in options.samples]
        self.wires: dict[str, Wire] = {}
        self._channel: Any = None
        if options.http:
            self.wires |= {encoding: HttpWire(encoding, options) for encoding in (JSON, BINARY)}
            self.wires[HTTP] = self.wires[JSON]
        self._reconnect()
        self.metadata: dict[str, Any] = {}
        self.extensions: list[str] = []
        self.models: list[ModelUnderTest] = []

    @property
    def transports(self) -> list[Wire]:
        return [self.wires[name] for name in (HTTP, GRPC) if name in self.wires]

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def prepare(self) -> None:
        """Wait for the server, and learn what it has. Raises CannotTest."""
        deadline = time.monotonic() + self.options.wait
        while fault := self._why_not_ready():
            if time.monotonic() >= deadline:
                waited = f" (waited {self.options.wait:g} s)" if self.options.wait else ""
                raise CannotTest(fault + waited)
            time.sleep(0.2)
            self._reconnect()
        try:
            self.metadata = self._first_object([wire.server_metadata for wire in self.transports])
            listed = self.metadata.get("extensions")
            self.extensions = [str(name) for name in listed] if isinstance(listed, list) else []
            names = list(dict.fromkeys(self.options.models)) or self._find_models()
            self.models = [self._model(name) for name in names]
        except Failure as failure:
            raise CannotTest(f"the server stopped answering: {failure.actual}") from None
        for sample in self._samples:
            self._assign(sample)

    def is_alive(self) -> bool:
        """Whether every transport still answers, with anything at all."""
        try:
            for wire in self.transports:
                wire.live()
        except Failure as failure:
            return not isinstance(failure, NoReply)
        return True

    def _reconnect(self) -> None:
        if self.options.grpc:
            self.close()
            self._channel = open_channel(self.options)
            self.wires |= {e: GrpcWire(e, self.options, self._channel) for e in (RAW, TYPED)}
            self.wires[GRPC] = self.wires[RAW]

    def _why_not_ready(self) -> str | None:
        for wire in self.transports:
            where = f"--{wire.transport} {getattr(self.options, wire.transport)}"
            try:
                live, metadata = wire.live(), wire.server_metadata()
                if metadata.status in _REFUSED:
                    return f"{where} answered {metadata.status}; pass credentials with --header"
                if not _speaks_v2(live, metadata):
                    return f"{where} is not a v2 inference server; it answered {live!r:.120}"
                ready = [wire.model_ready(name) for name in self.options.models] or [wire.ready()]
                if self.options.wait and not all(map(wire.says_yes, ready)):
                    return f"{where} is not ready"
            except Failure as failure:
                hint = "check the address, the transport and --tls, or wait for it with --wait"
                return f"cannot reach {where}: {failure.actual}; {hint}"
        return None

    def _find_models(self) -> list[str]:
        for wire in self.transports:
            index = wire.index()
            if index.ok and isinstance(index.document, list):
                names = self._ready(e.get("name") for e in index.document if isinstance(e, dict))
                if names:
                    return names
        if isinstance(http := self.wires.get(HTTP), HttpWire):
            listed = self._first_object([lambda: http.send("GET", "/v2/models")]).get("models")
            if names := self._ready(listed if isinstance(listed, list) else ()):
                return names
        raise CannotTest(
            "found no ready model by the repository index or GET /v2/models; name one with --model"
        )

    def _ready(self, names: Any) -> list[str]:
        unique = dict.fromkeys(name for name in names if isinstance(name, str) and name)
        return [name for name in unique if self._is_there(name)]

    def _is_there(self, name: str) -> bool:
        """Either sign will do: a server that gets the other wrong should fail that check."""
        wire = self.transports[0]
        return wire.says_yes(wire.model_ready(name)) or wire.model_metadata(name).ok

    def _model(self, name: str) -> ModelUnderTest:
        if self.options.models and not self._is_there(name):
            raise CannotTest(f"the server has no ready model {name!r}; check --model")
        asks = [lambda wire=wire: wire.model_metadata(name) for wire in self.transports]
        return ModelUnderTest.described_by(name, self._first_object(asks))

    def _first_object(self, asks: list[Any]) -> dict[str, Any]:
        for ask in asks:
            with suppress(Failure):
                if (reply := ask()).ok and isinstance(reply.document, dict):
                    return reply.document
        return {}

    def _assign(self, sample: Sample) -> None:
        """A sample that names no model is for those that it fits."""
        given = {tensor.name for tensor in sample.request.inputs}
        if sample.request.model:
            matching = [each for each in self.models if each.name == sample.request.model]
        elif len(self.models) == 1:
            matching = self.models
        else:
            free = [each for each in self.models if not each.sample and not each.is_echo]
            matching = [each for each in free if given == {spec.name for spec in each.inputs}]
            matching = matching or [each for each in free if not each.inputs]
        if not matching:
            raise CannotTest(f"{sample.file} fits no model under test; use --sample MODEL=FILE")
        for model in matching:
            model.sample = sample.request


def _speaks_v2(live: Reply, metadata: Reply) -> bool:
    """A web server that answers 200 to everything does not."""
    described = metadata.document if metadata.ok and isinstance(metadata.document, dict) else {}
    answered = live.document if live.ok and isinstance(live.document, dict) else {}
    return "extensions" in described or {"name", "version"} <= set(described) or "live" in answered
