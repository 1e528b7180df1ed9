"""The parameters extension: what a model sees of a request's parameters."""

import json
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import MIRROR
from kserve_v2_conformance.extension_requests import to_mirror
from kserve_v2_conformance.registry import SHOULD, check, extension_page, reference
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import expect, require

_parameters_check = partial(
    check, SHOULD, extension_page("Parameters"), per=reference(MIRROR), extension="parameters"
)


def _seen(t: Tester, **parameters: Any) -> Any:
    return json.loads(t.ask(to_mirror(**parameters)).output("seen").values[0])


@_parameters_check()
def parameters_reach_the_model(t: Tester) -> None:
    """String, integer and boolean parameters reach the model, each with its type."""
    sent = {"word": "7", "count": -3, "flag": True}
    seen = _seen(t, **sent)
    for name, value in sent.items():
        expect(f"the model to see {name} as", seen.get(name), value)


@_parameters_check()
def parameters_are_not_remembered(t: Tester) -> None:
    """A request's parameters do not reach the model with the next request."""
    _seen(t, once="only")
    seen = _seen(t)
    require("once" not in seen, "no parameter of the earlier request", seen)


@_parameters_check()
def reserved_parameter_is_refused(t: Tester) -> None:
    """Names that begin with triton_ are reserved, so an unknown one is the caller's fault."""
    expect_refusal(t.ask(to_mirror(triton_conformance=True)))
