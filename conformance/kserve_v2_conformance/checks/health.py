"""Liveness and readiness."""

from kserve_v2_conformance.registry import MUST, SHOULD, TRANSPORTS, check, practice, spec
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import HTTP, Reply

_KSERVE_CLIENT = practice("the specification shows this body, and KServe's client parses it")


@check(MUST, spec("Server Live"), TRANSPORTS, per=None)
def server_is_live(t: Tester) -> None:
    """A server that answers requests says that it is live."""
    reply = t.wire.live()
    require(t.wire.says_yes(reply), "live", reply)


@check(MUST, spec("Server Ready"), TRANSPORTS, per=None)
def server_is_ready(t: Tester) -> None:
    """A server whose models are all ready says that it is ready."""
    reply = t.wire.ready()
    if not t.wire.says_yes(reply):
        index = t.wire.index().document
        names = [entry["name"] for entry in index] if isinstance(index, list) else []
        if t.server.options.models and not names:
            raise Skip("it is not ready, perhaps for a model that is not under test")
        if not all(t.wire.says_yes(t.wire.model_ready(name)) for name in names):
            raise Skip("one of its models is not ready")
        t.wire.last_command = reply.command
    require(t.wire.says_yes(reply), "ready", reply)


@check(MUST, spec("Model Ready"), TRANSPORTS)
def model_is_ready(t: Tester) -> None:
    """A model that answers inference requests says that it is ready."""
    reply = t.wire.model_ready(t.model.name)
    if not t.wire.says_yes(reply):
        t.baseline()
        t.wire.last_command = reply.command
    require(t.wire.says_yes(reply), "ready", reply)


@check(MUST, spec("Model Ready"), TRANSPORTS, per=None)
def unknown_model_is_not_ready(t: Tester) -> None:
    """A model that does not exist is not said to be ready."""
    reply = t.wire.model_ready(NO_SUCH_NAME)
    says_no = isinstance(reply.document, dict) and reply.document.get("ready") is False
    require(says_no or not t.wire.says_yes(reply), "not ready, or an error", reply)


@check(SHOULD, practice("probes and tritonclient go by the status"), TRANSPORTS, per=None)
def unknown_model_readiness_is_a_clean_no(t: Tester) -> None:
    """Asked if an unknown model is ready, the server says 4xx, false or NOT_FOUND."""
    reply = t.wire.model_ready(NO_SUCH_NAME)
    clean = reply.blames_caller or (reply.ok and not t.wire.says_yes(reply))
    require(clean, "a 4xx status, ready: false or NOT_FOUND", reply)


@check(SHOULD, _KSERVE_CLIENT, (HTTP,), per=None)
def live_body_is_json(t: Tester) -> None:
    """The liveness reply is {"live": true}."""
    expect('"live" to be', t.wire.live().field("live"), True)


@check(SHOULD, practice("KServe's client reads this key"), (HTTP,), per=None)
def ready_body_is_json(t: Tester) -> None:
    """The readiness reply is {"ready": true}."""
    expect('"ready" to be', _if_ready(t.wire.ready()).field("ready"), True)


@check(SHOULD, spec("Model Ready Response JSON Object"), (HTTP,))
def model_ready_body_is_json(t: Tester) -> None:
    """A model's readiness reply holds its name and "ready": true. Earlier editions had no body."""
    reply = _if_ready(t.wire.model_ready(t.model.name))
    expect("name and ready", (reply.field("name"), reply.field("ready")), (t.model.name, True))


def _if_ready(reply: Reply) -> Reply:
    if not reply.ok:
        raise Skip("it is not ready")
    return reply
