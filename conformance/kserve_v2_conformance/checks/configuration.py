"""The model configuration extension."""

from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import SEQUENCE, STREAM
from kserve_v2_conformance.registry import (
    ANY_MODEL,
    SHOULD,
    TRANSPORTS,
    check,
    extension_page,
    reference,
)
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import HTTP
from kserve_v2_conformance.wires.extensions import model_config

_config_check = partial(
    check,
    SHOULD,
    extension_page("Model Configuration"),
    on=TRANSPORTS,
    per=ANY_MODEL,
    extension="model_configuration",
)


def _setting(t: Tester, name: str) -> Any:
    return model_config(t.wire, t.model.name).field(name)


@_config_check()
def config_names_the_model(t: Tester) -> None:
    """A model's configuration has its name, also when a version is asked for."""
    for version in ("", *t.model.versions[-1:]):
        expect("name", model_config(t.wire, t.model.name, version).field("name"), t.model.name)


@_config_check()
def config_tensors_match_metadata(t: Tester) -> None:
    """The configuration has the metadata's tensors. With batching, dims leave out the batch."""
    if not t.model.inputs:
        raise Skip("its metadata lists no inputs")
    reply = model_config(t.wire, t.model.name)
    batch = [-1] if reply.field("max_batch_size") else []
    for side, specs in (("input", t.model.inputs), ("output", t.model.outputs)):
        wanted = {s.name: ("TYPE_" + s.datatype.replace("BYTES", "STRING"), s.shape) for s in specs}
        # Whether sizes are numbers or strings is another check's business.
        given = {
            each["name"]: (each["data_type"], batch + [int(size) for size in each["dims"]])
            for each in reply.field(side) or ()
        }
        expect(f"the {side}s, with any batch dimension, to be", given, wanted)


@_config_check(on=(HTTP,))
def config_json_has_plain_numbers(t: Tester) -> None:
    """In JSON, max_batch_size is written even if it is 0, and dims are numbers, not strings."""
    reply = model_config(t.wire, t.model.name)
    sizes = [size for each in reply.field("input") or () for size in each["dims"]]
    numbers = [reply.field("max_batch_size"), *sizes]
    require(
        all(type(each) is int for each in numbers), "max_batch_size and dims as numbers", numbers
    )


@_config_check(per=reference(STREAM))
def config_marks_a_decoupled_model(t: Tester) -> None:
    """A model that streams has model_transaction_policy.decoupled, which perf_analyzer reads."""
    expect("decoupled", (_setting(t, "model_transaction_policy") or {}).get("decoupled"), True)


@_config_check(per=reference(SEQUENCE))
def config_marks_a_sequence_model(t: Tester) -> None:
    """A model with state has sequence_batching, which perf_analyzer reads."""
    batching = _setting(t, "sequence_batching")
    require(isinstance(batching, dict), "a sequence_batching object", batching)


@_config_check(per=None)
def unknown_model_has_no_config(t: Tester) -> None:
    """Asking for the configuration of a model that does not exist is the caller's fault."""
    expect_refusal(model_config(t.wire, NO_SUCH_NAME))
