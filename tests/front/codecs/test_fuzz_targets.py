"""The fuzzer runs only on request. This keeps its targets in step with the parsers."""

import runpy

import pytest

from harness import ROOT

TARGETS = runpy.run_path(str(ROOT / "fuzz/targets.py"))


@pytest.mark.parametrize("target", TARGETS["SEEDS"], ids=lambda target: target.__name__)
def test_each_seed_gets_a_result_or_a_refusal_whole_or_cut_short(target):
    for seed in TARGETS["SEEDS"][target]:
        for variant in range(84):
            target(bytes([variant]) + seed)
        for length in range(len(seed)):
            target(b"\1" + seed[:length])


def test_a_target_fails_when_its_parser_does(monkeypatch):
    monkeypatch.setattr(TARGETS["json_numbers"], "parse_request", lambda body: {"inputs": []})
    target = TARGETS["json_tensors"]
    with pytest.raises(AssertionError):
        target(b"\0" + TARGETS["SEEDS"][target][0])
