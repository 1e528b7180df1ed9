"""What only gRPC has: the two forms of contents."""

from dataclasses import replace

import grpc

from kserve_v2_conformance.registry import MUST, SHOULD, check, practice, spec
from kserve_v2_conformance.tensors import DATATYPES
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import RAW, TYPED

_INFERENCE = spec("gRPC: Inference")
_FORMS = (RAW, TYPED)


@check(MUST, _INFERENCE, _FORMS)
def reply_is_all_raw_or_all_typed(t: Tester) -> None:
    """With raw_output_contents, there is one entry for each output, and no output has contents."""
    message = t.baseline().message
    if raws := message.raw_output_contents:
        expect("the count of raw entries to be", len(raws), len(message.outputs))
        typed = [each.name for each in message.outputs if each.contents.ListFields()]
        require(not typed, "no typed contents beside raw ones", typed)


@check(MUST, spec("gRPC: Tensor Data"), _FORMS)
def typed_reply_uses_the_right_field(t: Tester) -> None:
    """Typed contents are in the field that belongs to the output's datatype, and in no other."""
    reply = t.baseline()
    if reply.message.raw_output_contents:
        raise Skip("the reply is raw")
    for entry, output in zip(reply.entries(), reply.message.outputs, strict=True):
        used = [field.name for field, _ in output.contents.ListFields()]
        wanted = DATATYPES[entry["datatype"]][1]
        require(used in ([], [wanted]), f"{output.name!r} in {wanted or 'raw contents'}", used)


@check(SHOULD, practice("tritonclient cannot read typed contents"), (RAW,))
def raw_request_gets_a_raw_reply(t: Tester) -> None:
    """A request with raw contents is answered with raw contents."""
    message = t.baseline().message
    require(len(message.raw_output_contents) == len(message.outputs), "raw contents", "typed ones")


@check(SHOULD, _INFERENCE, (RAW,))
def raw_and_typed_together_are_refused(t: Tester) -> None:
    """A request with both forms of contents is the caller's fault."""
    message = t.grpc.encode(t.request())
    message.inputs[0].contents.CopyFrom(t.on(TYPED).grpc.encode(t.request()).inputs[0].contents)
    expect_refusal(t.grpc.send("ModelInfer", message))


@check(SHOULD, _INFERENCE, (RAW,))
def spare_raw_entry_is_refused(t: Tester) -> None:
    """More raw entries than inputs are the caller's fault."""
    message = t.grpc.encode(t.request())
    message.raw_input_contents.append(message.raw_input_contents[0])
    expect_refusal(t.grpc.send("ModelInfer", message))


@check(SHOULD, spec("gRPC: Tensor Data"), (TYPED,))
def contents_in_the_wrong_field_are_refused(t: Tester) -> None:
    """Values in a field that is not their datatype's are the caller's fault."""
    first = t.first_input()
    other = "INT32" if first.datatype == "FP64" else "FP64"
    misplaced = replace(
        first, datatype=other, declared_as=first.datatype, values=[1] * len(first.values)
    )
    expect_refusal(t.infer_with(misplaced))


@check(SHOULD, practice("tritonclient can compress its requests"), (RAW,))
def grpc_compression_is_accepted(t: Tester) -> None:
    """A request compressed with gzip is answered."""
    message = t.grpc.encode(t.request())
    t.expect_usual_answer(t.grpc.send("ModelInfer", message, grpc.Compression.Gzip))
