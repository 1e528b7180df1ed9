"""The binary tensor extension's framing. The other groups run over it too."""

from functools import partial
from typing import Any

from kserve_v2_conformance.registry import ECHO, SHOULD, check, extension_page
from kserve_v2_conformance.tensors import pack
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect
from kserve_v2_conformance.wires.base import BINARY, JSON, Reply
from kserve_v2_conformance.wires.http import JSON_LENGTH, binary_size

_binary_check = partial(
    check, SHOULD, extension_page("Binary Tensor Data"), (BINARY,), extension="binary_tensor_data"
)


def _forms(reply: Reply) -> dict[str, bool]:
    """Whether each output came back in binary."""
    return {entry["name"]: binary_size(entry) is not None for entry in reply.entries()}


def _names(t: Tester) -> list[str]:
    return list(_forms(t.baseline()))


def _encoded(t: Tester) -> tuple[dict[str, Any], bytes]:
    document, binary = t.http.encode(t.request())
    return document, binary or b""


def _ask(t: Tester, for_all: bool | None, each: dict[str, bool | None]) -> Reply:
    """Ask for outputs with exactly these binary_data_output and binary_data parameters."""
    t.on(JSON).baseline()
    document, binary = _encoded(t)
    document.pop("outputs", None)
    asked = {} if for_all is None else {"binary_data_output": for_all}
    document["parameters"] = t.request().parameters | asked
    if each:
        document["outputs"] = [
            {"name": name} | ({} if flag is None else {"parameters": {"binary_data": flag}})
            for name, flag in each.items()
        ]
    reply = t.post(document, binary)
    t.expect_usual_answer(reply)
    return reply


@_binary_check()
def binary_reply_is_framed(t: Tester) -> None:
    """The sizes of a reply's binary outputs add up to the bytes that follow its JSON."""
    reply = t.baseline()
    total = sum(binary_size(entry) or 0 for entry in reply.entries())
    expect("the count of bytes after the JSON to be", len(reply.binary), total)


@_binary_check()
def outputs_are_json_unless_asked(t: Tester) -> None:
    """A binary request that asks for no binary outputs gets JSON."""
    names = _names(t)
    expect(
        "binary outputs", _forms(_ask(t, None, dict.fromkeys(names))), dict.fromkeys(names, False)
    )


@_binary_check()
def binary_data_output_covers_all_outputs(t: Tester) -> None:
    """The request parameter binary_data_output makes every output binary."""
    if t.request().outputs:
        raise Skip("the sample names outputs")
    expect("binary outputs", _forms(t.baseline()), dict.fromkeys(_names(t), True))


@_binary_check()
def binary_data_output_covers_named_outputs(t: Tester) -> None:
    """binary_data_output also applies to outputs that are named and say nothing themselves."""
    names = _names(t)
    expect(
        "binary outputs", _forms(_ask(t, True, dict.fromkeys(names))), dict.fromkeys(names, True)
    )


@_binary_check()
def binary_data_overrides_the_request(t: Tester) -> None:
    """An output's own binary_data: false beats binary_data_output."""
    asked = dict.fromkeys(_names(t), False)
    expect("binary outputs", _forms(_ask(t, True, {**asked})), asked)


@_binary_check()
def outputs_may_mix_binary_and_json(t: Tester) -> None:
    """binary_data chooses the form of each output on its own."""
    asked = {name: index % 2 == 0 for index, name in enumerate(_names(t))}
    expect("binary outputs", _forms(_ask(t, None, {**asked})), asked)


@_binary_check()
def inputs_may_mix_binary_and_json(t: Tester) -> None:
    """One input may be JSON while the others are binary."""
    document, binary = _encoded(t)
    if len(document["inputs"]) < 2:
        raise Skip("the model has one input")
    size = binary_size(document["inputs"][0])
    document["inputs"][0] = t.on(JSON).document()["inputs"][0]
    t.expect_usual_answer(t.post(document, binary[size:]))


@_binary_check()
def json_length_may_be_the_whole_body(t: Tester) -> None:
    """Inference-Header-Content-Length may cover a body that is all JSON."""
    t.expect_usual_answer(t.post(t.on(JSON).document(), b""))


@_binary_check(per=ECHO)
def bare_tensor_is_accepted(t: Tester) -> None:
    """With a JSON length of 0, the body is the only input of a model that fixes its shape."""
    specs = t.model.inputs
    if len(specs) != 1 or -1 in specs[0].shape[1:] or specs[0].datatype == "BYTES":
        raise Skip("it needs one numeric input, with no variable dimension but the first")
    t.baseline()
    request = t.model.request_of(specs, 0, 1, 1)
    headers = {JSON_LENGTH: "0", "Content-Type": "application/octet-stream"}
    body = pack(specs[0].datatype, request.inputs[0].values)
    t.model.expect_echo(request, t.http.send("POST", t.infer_path, body, headers))


@_binary_check()
def short_binary_body_is_refused(t: Tester) -> None:
    """Fewer bytes than the sizes say are the caller's fault."""
    document, binary = _encoded(t)
    expect_refusal(t.post(document, binary[:-1]))


@_binary_check()
def spare_binary_bytes_are_refused(t: Tester) -> None:
    """More bytes than the sizes say are the caller's fault."""
    document, binary = _encoded(t)
    expect_refusal(t.post(document, binary + bytes(8)))


@_binary_check()
def bad_json_length_is_refused(t: Tester) -> None:
    """An Inference-Header-Content-Length past the body, or not a count, is the caller's fault."""
    for length in ("99999999", "-1", "many"):
        expect_refusal(t.http.post(t.infer_path, *_encoded(t), {JSON_LENGTH: length}))


@_binary_check()
def data_beside_a_binary_size_is_refused(t: Tester) -> None:
    """An input with both "data" and binary_data_size is the caller's fault."""
    document, binary = _encoded(t)
    document["inputs"][0]["data"] = t.on(JSON).document()["inputs"][0]["data"]
    expect_refusal(t.post(document, binary))
