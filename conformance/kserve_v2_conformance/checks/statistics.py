"""The statistics extension. Other callers may add to a count, so only its least rise is checked."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import CLASSIFIER, QUEUE
from kserve_v2_conformance.extension_requests import to_classifier, to_queue
from kserve_v2_conformance.registry import (
    ANY_MODEL,
    SHOULD,
    TRANSPORTS,
    check,
    extension_page,
    reference,
)
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import expect, require
from kserve_v2_conformance.wires.extensions import statistics

_statistics_check = partial(
    check, SHOULD, extension_page("Statistics"), TRANSPORTS, extension="statistics"
)
Entry = dict[str, Any]
_ROWS = 5
_YEAR_IN_MS = 365 * 24 * 3600 * 1000


def _entries(t: Tester, model: str) -> list[Entry]:
    entries: list[Entry] = statistics(t.wire, model).field("model_stats")
    require(isinstance(entries, list) and entries, 'a "model_stats" list with entries', entries)
    return entries


def _settled(t: Tester, read: Callable[[Entry], int], least: int) -> int:
    """A server may count a request just after it answers it."""
    for pause in (0, 0.01, 0.05, 0.2):
        time.sleep(pause)
        if (total := sum(map(read, _entries(t, t.model.name)))) >= least:
            break
    return total


def _expect_rise(
    t: Tester, what: str, read: Callable[[Entry], int], act: Callable[[], object], by: int = 1
) -> None:
    least = sum(map(read, _entries(t, t.model.name))) + by
    act()
    total = _settled(t, read, least)
    require(total >= least, f"{what} to rise by {by}, to {least}", total)


def _duration(name: str, part: str) -> Callable[[Entry], int]:
    return lambda entry: entry["inference_stats"].get(name, {}).get(part, 0)


def _send_rows(t: Tester) -> None:
    t.ask(to_classifier([[1, 2, 3, 4]] * _ROWS)).succeeded()


@_statistics_check(ANY_MODEL)
def statistics_name_the_model(t: Tester) -> None:
    """A model's statistics are for that model alone."""
    expect("names", {entry.get("name") for entry in _entries(t, t.model.name)}, {t.model.name})


@_statistics_check(None)
def statistics_cover_all_models(t: Tester) -> None:
    """With no model named, the statistics have an entry for each model that serves."""
    listed = [entry.get("name") for entry in _entries(t, "")]
    missing = [model.name for model in t.server.models if model.name not in listed]
    require(not missing, f"entries for {missing}", listed)


@_statistics_check()
def statistics_count_successes(t: Tester) -> None:
    """An answered request adds to the count of success."""
    t.baseline()
    _expect_rise(t, "success.count", _duration("success", "count"), lambda: t.infer().succeeded())


@_statistics_check(reference(QUEUE))
def statistics_count_failures(t: Tester) -> None:
    """A request that the model fails adds to the count of fail."""
    _expect_rise(t, "fail.count", _duration("fail", "count"), lambda: t.ask(to_queue(-1)))


@_statistics_check(reference(QUEUE))
def statistics_are_in_nanoseconds(t: Tester) -> None:
    """A model that works for 10 ms adds at least as many nanoseconds to compute_infer."""
    work = partial(t.ask, to_queue(10))
    _expect_rise(t, "compute_infer.ns", _duration("compute_infer", "ns"), work, 9_000_000)


@_statistics_check(reference(CLASSIFIER))
def inference_count_is_in_rows(t: Tester) -> None:
    """A request of 5 rows adds 5 to inference_count."""
    _expect_rise(t, "inference_count", lambda e: e["inference_count"], lambda: _send_rows(t), _ROWS)


@_statistics_check(reference(CLASSIFIER))
def batch_statistics_have_the_batch_size(t: Tester) -> None:
    """A request of 5 rows adds to the entry of batch_stats for its batch's size."""

    def batches(entry: Entry) -> int:
        large = (each for each in entry["batch_stats"] if each["batch_size"] >= _ROWS)
        return sum(each["compute_infer"]["count"] for each in large)

    _expect_rise(t, f"the count of batches of {_ROWS} or more", batches, lambda: _send_rows(t))


@_statistics_check()
def last_inference_is_in_milliseconds(t: Tester) -> None:
    """last_inference is in milliseconds since the epoch."""
    t.baseline()
    _settled(t, lambda entry: entry["last_inference"], 1)
    last = max(entry["last_inference"] for entry in _entries(t, t.model.name))
    # The two clocks may differ, but a wrong unit is off by decades.
    require(abs(last - time.time() * 1000) < _YEAR_IN_MS, "about now, in milliseconds", last)


@_statistics_check(None)
def unknown_model_has_no_statistics(t: Tester) -> None:
    """Asking for the statistics of a model that does not exist is the caller's fault."""
    expect_refusal(statistics(t.wire, NO_SUCH_NAME))
