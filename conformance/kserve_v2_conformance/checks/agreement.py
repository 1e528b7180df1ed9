"""One server gives one answer, however it is asked."""

from kserve_v2_conformance.registry import MUST, SHOULD, check, practice, spec
from kserve_v2_conformance.tester import Tester, same_outputs
from kserve_v2_conformance.verdicts import expect
from kserve_v2_conformance.wires.base import BINARY, GRPC, HTTP, JSON, RAW, TYPED

_ONE_API = practice("the specification defines one API, with two transports")


@check(SHOULD, _ONE_API, (GRPC,), per=None)
def server_metadata_agrees(t: Tester) -> None:
    """REST and gRPC give the same name, version and extensions."""
    rest, reply = t.on(HTTP).wire.server_metadata(), t.wire.server_metadata()
    for key in ("name", "version"):
        expect(f"REST's {key}", reply.field(key), rest.field(key))
    expect("REST's extensions", sorted(reply.field("extensions")), sorted(rest.field("extensions")))


@check(SHOULD, _ONE_API, (GRPC,))
def model_metadata_agrees(t: Tester) -> None:
    """REST and gRPC give a model the same platform, versions, inputs and outputs."""
    rest = t.on(HTTP).wire.model_metadata(t.model.name)
    reply = t.wire.model_metadata(t.model.name)
    expect("REST's platform", reply.field("platform"), rest.field("platform") or "")
    expect("REST's versions", sorted(reply.field("versions")), sorted(rest.field("versions") or []))
    for side in ("inputs", "outputs"):
        ours, theirs = (
            [(each["name"], each["datatype"], each["shape"]) for each in source.field(side) or []]
            for source in (reply, rest)
        )
        expect(f"REST's {side}", ours, theirs)


@check(MUST, spec("Tensor Data"), (BINARY, RAW))
def answer_agrees_with_json(t: Tester) -> None:
    """The same tensors get the same answer as they do in JSON."""
    same_outputs(t.on(JSON).stable_baseline(), t.stable_baseline())


@check(MUST, spec("gRPC: Tensor Data"), (TYPED,))
def typed_answer_agrees_with_raw(t: Tester) -> None:
    """The same tensors get the same answer as typed contents and as raw ones."""
    same_outputs(t.on(RAW).stable_baseline(), t.stable_baseline())
