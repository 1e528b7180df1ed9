"""The shared memory extensions."""

from dataclasses import replace
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import CLASSIFIER
from kserve_v2_conformance.extension_requests import to_classifier
from kserve_v2_conformance.regions import PAGE, SIZE, Region, registered
from kserve_v2_conformance.registry import SHOULD, TRANSPORTS, check, extension_page, reference
from kserve_v2_conformance.tensors import pack, unpack
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import Reply
from kserve_v2_conformance.wires.extensions import region_status, register_region, unregister_region

_memory_check = partial(
    check,
    SHOULD,
    extension_page("Shared Memory"),
    TRANSPORTS,
    per=None,
    extension="system_shared_memory",
)
_tensor_check = partial(_memory_check, per=reference(CLASSIFIER), changes=True)
_SCORES = [1.5, 10.25, -7.0, 3.0]
_REQUEST, _RAW = to_classifier([_SCORES]), pack("FP32", _SCORES)


def _regions(t: Tester, name: str = "", kind: str = "system") -> list[dict[str, Any]]:
    return region_status(t.wire, name, kind).named_objects()


def _infer_from(t: Tester, span: dict[str, Any]) -> Reply:
    return t.ask(replace(_REQUEST, inputs=[replace(_REQUEST.inputs[0], parameters=span)]))


def _infer_into(t: Tester, region: Region, size: int, offset: int) -> Reply:
    span = {"labelled": region.span(size, offset)}
    return t.ask(replace(_REQUEST, outputs=["labelled"], output_parameters=span))


@_memory_check()
def system_memory_status_is_a_list(t: Tester) -> None:
    """The status of system shared memory is a list of regions, which may be empty."""
    _regions(t)


@_memory_check(extension=None)
def cuda_memory_status_is_a_list(t: Tester) -> None:
    """The status of CUDA shared memory is a list of regions, even with no GPU."""
    # With no GPU, a server may answer this call and rightly not advertise the extension.
    if "cuda_shared_memory" not in t.server.extensions and not region_status(t.wire, "", "cuda").ok:
        raise Skip("the server does not advertise cuda_shared_memory")
    _regions(t, kind="cuda")


@_memory_check()
def unknown_region_has_no_status(t: Tester) -> None:
    """Asking for the status of a region that is not registered is the caller's fault."""
    expect_refusal(region_status(t.wire, NO_SUCH_NAME))


@_memory_check(changes=True)
def registered_region_has_a_status(t: Tester) -> None:
    """A region's status has the name, key, offset and byte_size that it was registered with."""
    with registered(t, PAGE) as region:
        wanted = {"name": region.name, **region.place}
        given = [{key: each.get(key) for key in wanted} for each in _regions(t, region.name)]
        expect("the status", given, [wanted])


@_memory_check(changes=True)
def unregistered_region_is_gone(t: Tester) -> None:
    """A region that was unregistered is no longer listed."""
    with registered(t) as region:
        unregister_region(t.wire, region.name).succeeded()
        names = [each["name"] for each in _regions(t)]
        require(region.name not in names, f"no region {region.name!r}", names)


@_memory_check(changes=True)
def region_name_in_use_is_refused(t: Tester) -> None:
    """Registering a name that is in use fails."""
    with registered(t) as region:
        reply = register_region(t.wire, region.name, **region.place)
        require(not reply.ok, "an error", reply)


@_tensor_check()
def input_is_read_from_shared_memory(t: Tester) -> None:
    """An input is read at its own offset from the start of its region."""
    with registered(t) as region:
        region.write(_RAW, 64)
        reply = _infer_from(t, region.span(len(_RAW), 64))
        expect("the values that were written,", reply.output("labelled").values, _SCORES)


@_tensor_check()
def region_starts_at_its_offset(t: Tester) -> None:
    """A region that is registered with an offset starts that far into the shared object."""
    with registered(t, PAGE) as region:
        region.write(_RAW)
        reply = _infer_from(t, region.span(len(_RAW)))
        expect("the values that were written,", reply.output("labelled").values, _SCORES)


@_tensor_check()
def output_is_written_to_shared_memory(t: Tester) -> None:
    """An output is written at its own offset from the start of its region, and nowhere else."""
    with registered(t) as region:
        _infer_into(t, region, len(_RAW), 64).succeeded()
        expect(
            "the region to hold", unpack("labelled", "FP32", region.read(len(_RAW), 64)), _SCORES
        )
        region.write(bytes(len(_RAW)), 64)
        expect("the count of other bytes written to be", sum(map(bool, region.memory)), 0)


@_tensor_check()
def span_outside_its_region_is_refused(t: Tester) -> None:
    """An input or an output that reaches past the end of its region is the caller's fault."""
    with registered(t) as region:
        expect_refusal(_infer_from(t, region.span(len(_RAW), SIZE - 4)))
        expect_refusal(_infer_into(t, region, len(_RAW), SIZE - 4))


@_tensor_check()
def output_too_large_for_its_span_fails(t: Tester) -> None:
    """An output that needs more than its shared_memory_byte_size fails, and writes no more."""
    with registered(t) as region:
        reply = _infer_into(t, region, 4, 0)
        require(not reply.ok, "an error", reply)
        expect("the bytes after the span to be", region.read(12, 4), bytes(12))


@_tensor_check(changes=False)
def input_in_an_unknown_region_is_refused(t: Tester) -> None:
    """An input in a region that is not registered is the caller's fault."""
    span = {"shared_memory_region": NO_SUCH_NAME, "shared_memory_byte_size": len(_RAW)}
    expect_refusal(_infer_from(t, span))
