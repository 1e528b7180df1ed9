import re
from itertools import count

import pytest

from harness import tensor, wait_for

_words = count()


@pytest.fixture
def change(server):
    before = server.get("/v2/logging").json
    yield lambda **settings: server.request("POST", "/v2/logging", settings)
    del before["log_file"]
    assert server.request("POST", "/v2/logging", before).status == 200


def levels_logged(server):
    word = f"word{next(_words)}."
    assert server.post("chatty", tensor("word", "BYTES", [word])).status == 200
    return re.findall(rf"(\w+)-{re.escape(word)}", server.log)


def test_workers_follow_the_settings(server, change):
    assert levels_logged(server) == ["info", "warning", "error"]
    reply = change(log_verbose_level=1, log_warning=False, log_format="ISO8601").json
    assert (reply["log_warning"], reply["log_info"]) == (False, True)
    wait_for(lambda: levels_logged(server) == ["debug", "info", "error"], "the worker to follow")
    assert re.match(r"\d{4}-\d\d-\d\dT", server.log.splitlines()[-1])


@pytest.mark.parametrize(
    ("key", "value", "status"),
    [
        ("log_file", "other.log", 501),
        ("log_warnings", True, 400),
        ("log_error", 1, 400),
        ("log_verbose_level", -1, 400),
        ("log_verbose_level", True, 400),
        ("log_format", ["default"], 400),
    ],
)
def test_a_bad_setting_changes_nothing(server, change, key, value, status):
    reply = change(log_info=False, **{key: value})
    assert reply.status == status and key in reply.error
    assert server.get("/v2/logging").json["log_info"] is True
