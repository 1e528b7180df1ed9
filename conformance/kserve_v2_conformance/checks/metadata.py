"""Server and model metadata."""

from typing import Any

from kserve_v2_conformance.registry import MUST, SHOULD, TRANSPORTS, check, practice, spec
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import HTTP, Reply, check_tensor_fields

_SERVER, _MODEL = spec("Server Metadata"), spec("Model Metadata")


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


@check(MUST, _SERVER, TRANSPORTS, per=None)
def server_metadata_names_the_server(t: Tester) -> None:
    """Server metadata has the strings "name" and "version"."""
    reply = t.wire.server_metadata()
    for key in ("name", "version"):
        require(isinstance(reply.field(key), str), f'a "{key}" string', reply)


@check(MUST, _SERVER, TRANSPORTS, per=None)
def server_metadata_lists_extensions(t: Tester) -> None:
    """Server metadata has "extensions", a list of strings."""
    reply = t.wire.server_metadata()
    require(_is_strings(reply.field("extensions")), 'an "extensions" list of strings', reply)


@check(MUST, _MODEL, TRANSPORTS)
def model_metadata_names_the_model(t: Tester) -> None:
    """A model's metadata has its name."""
    expect("name", _metadata(t).field("name"), t.model.name)


@check(MUST, _MODEL, (HTTP,))
def model_metadata_has_a_platform(t: Tester) -> None:
    """A model's metadata has a "platform" string."""
    reply = _metadata(t)
    require(isinstance(reply.field("platform"), str), 'a "platform" string', reply)


@check(MUST, _MODEL, TRANSPORTS)
def model_metadata_describes_inputs(t: Tester) -> None:
    """Each of "inputs" has a name, a known datatype, and a shape in which -1 is any size."""
    _tensors(t, "inputs")


@check(MUST, _MODEL, TRANSPORTS)
def model_metadata_describes_outputs(t: Tester) -> None:
    """Each of "outputs" has a name, a known datatype, and a shape in which -1 is any size."""
    _tensors(t, "outputs")


@check(SHOULD, practice("clients find tensors by name"), TRANSPORTS)
def model_metadata_names_are_unique(t: Tester) -> None:
    """No two inputs share a name, and no two outputs."""
    for side in ("inputs", "outputs"):
        names = [entry["name"] for entry in _tensors(t, side)]
        require(len(set(names)) == len(names), f"distinct names of {side}", names)


@check(MUST, _MODEL, (HTTP,))
def model_metadata_versions_are_strings(t: Tester) -> None:
    """If "versions" is given, it is a list of strings."""
    versions = _metadata(t).field("versions")
    if versions is None:
        raise Skip("its metadata lists no versions")
    require(_is_strings(versions), "a list of strings", versions)


@check(MUST, _MODEL, TRANSPORTS, per=None)
def unknown_model_has_no_metadata(t: Tester) -> None:
    """Asking for an unknown model's metadata fails, with an error status."""
    reply = t.wire.model_metadata(NO_SUCH_NAME)
    require(not reply.ok, "an error status", reply)


@check(MUST, spec("Model Metadata Response JSON Error Object"), (HTTP,), per=None)
def metadata_error_has_an_error_object(t: Tester) -> None:
    """A failed metadata request's body is {"error": "..."}."""
    reply = t.wire.model_metadata(NO_SUCH_NAME)
    require(reply.error is not None, 'a body with an "error" string', reply)


def _metadata(t: Tester) -> Reply:
    """With no version named, a server may refuse to choose one."""
    reply = t.wire.model_metadata(t.model.name)
    if not reply.ok and t.model.versions:
        return t.wire.model_metadata(t.model.name, t.model.versions[-1])
    return reply


def _tensors(t: Tester, side: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = _metadata(t).field(side)
    require(isinstance(entries, list), f'an "{side}" list', entries)
    for entry in entries:
        check_tensor_fields(entry, least_size=-1)
    return entries
