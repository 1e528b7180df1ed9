"""What a check is handed: one wire, perhaps one model, and the usual assertions."""

from dataclasses import dataclass, replace
from typing import Any

from kserve_v2_conformance.model_under_test import ModelUnderTest
from kserve_v2_conformance.server_under_test import ServerUnderTest
from kserve_v2_conformance.tensors import Tensor, compare
from kserve_v2_conformance.verdicts import Failure, NoReply, Skip, require
from kserve_v2_conformance.wires.base import JSON, Inference, Reply, Wire, model_path
from kserve_v2_conformance.wires.grpc import GrpcWire
from kserve_v2_conformance.wires.http import HttpWire

NO_SUCH_NAME = "conformance-no-such-name"


@dataclass
class Tester:
    server: ServerUnderTest
    wire: Wire
    model: ModelUnderTest

    @property
    def http(self) -> HttpWire:
        assert isinstance(self.wire, HttpWire)
        return self.wire

    @property
    def grpc(self) -> GrpcWire:
        assert isinstance(self.wire, GrpcWire)
        return self.wire

    @property
    def infer_path(self) -> str:
        return model_path(self.model.name) + "/infer"

    def on(self, encoding: str) -> "Tester":
        if encoding not in self.server.wires:
            raise Skip("it needs both --http and --grpc")
        return replace(self, wire=self.server.wires[encoding])

    def attempt(self) -> Reply:
        """The reply to the plain request, whatever it is. The request is sent twice, once a run."""
        return self._attempts()[0]

    def baseline(self) -> Reply:
        """The same, for checks that mean nothing unless the plain request is answered."""
        try:
            reply = self.attempt()
        except NoReply:
            raise
        except Failure:
            raise Skip("the plain request gets no readable reply") from None
        if not reply.ok:
            hint = "" if self.model.must_be_answered else "; give a valid one with --sample"
            raise Skip(f"the plain request is refused ({reply!r:.120}){hint}")
        return reply

    def request(self, **changes: Any) -> Inference:
        """The plain request, which is known to work, with changes."""
        self.baseline()
        return replace(self.model.request(), **changes)

    def infer(self, **changes: Any) -> Reply:
        return self.wire.infer(self.request(**changes))

    def ask(self, request: Inference) -> Reply:
        """A request of the check's own making, which needs no plain one first."""
        return self.record(self.wire.infer(request))

    def record(self, reply: Reply) -> Reply:
        self.model.has_answered |= reply.ok
        return reply

    def first_input(self) -> Tensor:
        return self.request().inputs[0]

    def infer_with(self, tensor: Tensor) -> Reply:
        inputs = [tensor if each.name == tensor.name else each for each in self.request().inputs]
        return self.infer(inputs=inputs)

    def document(self) -> dict[str, Any]:
        """The plain request's JSON, to change and then `post`."""
        return self.http.encode(self.request())[0]

    def post(self, document: Any, binary: bytes | None = None) -> Reply:
        return self.http.post(self.infer_path, document, binary)

    def stable_baseline(self) -> Reply:
        """The baseline, for checks that compare answers."""
        self.baseline()
        first, second = self._attempts()
        try:
            same_outputs(first, second)
        except Failure:
            raise Skip("the model's answer to one request varies, or cannot be read") from None
        return first

    def expect_usual_answer(self, reply: Reply) -> None:
        """The request meant the same as the plain one."""
        reply.succeeded()
        try:
            usual = self.stable_baseline()
        except Skip:
            return
        finally:
            self.wire.last_command = reply.command
        same_outputs(usual, reply)

    def _attempts(self) -> tuple[Reply, Reply]:
        known, encoding = self.model.baselines, self.wire.encoding
        if encoding not in known:
            try:
                for spec in self.model.input_specs() + self.model.outputs:
                    if self.wire.cannot_carry(spec.datatype):
                        how = "may not carry" if encoding == JSON else "cannot carry"
                        raise Skip(f"this encoding {how} {spec.datatype}")
                request = self.model.request()
                known[encoding] = self.ask(request), self.wire.infer(request)
            except NoReply as silence:
                known[encoding] = Skip(f"the plain request gets no reply ({silence.actual})")
                raise
            except (Failure, Skip) as verdict:
                known[encoding] = verdict
        replies = known[encoding]
        if isinstance(replies, Exception):
            raise replies.with_traceback(None)
        self.wire.last_command = replies[0].command
        return replies


def same_outputs(expected: Reply, actual: Reply) -> None:
    for tensor in expected.outputs:
        compare(tensor, actual.output(tensor.name))


def expect_refusal(reply: Reply) -> None:
    require(reply.blames_caller, "a 4xx status, or INVALID_ARGUMENT or the like", reply)
