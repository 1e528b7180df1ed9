"""HTTP/1.1 itself, over raw sockets."""

import json
import time
from email.utils import parsedate_to_datetime

import pytest

from front.http.raw_http import ECHO, Wire, ask, chunk, head, infer_body, post
from harness import wait_for
from kserve_v2 import Model, Server

GATE, INDEX = "/v2/models/gate/infer", "/v2/repository/index"
LIVE = head(path="/v2/health/live", method="GET")
CHUNKED = "Transfer-Encoding: chunked"
H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")


def held(folder, value=1):
    return post(infer_body(value, parameters={"folder": str(folder)}), path=GATE)


def test_one_connection_carries_answers_and_errors_in_turn(server):
    with Wire(server) as wire:
        for request, status in [(post(infer_body()), 200), (post(b"{"), 400), (LIVE, 200)] * 2:
            wire.send(request)
            assert wire.reply().status == status


def test_a_request_may_arrive_a_byte_at_a_time(server):
    with Wire(server) as wire:
        for byte in post(infer_body(7), *H2C) + post(infer_body(8)):
            wire.send(bytes([byte]))
        assert [wire.reply().data, wire.reply().data] == [{"x": [7]}, {"x": [8]}]


@pytest.mark.parametrize("path", [ECHO, INDEX])
def test_expect_100_continue(server, path):
    body = infer_body()
    with Wire(server) as wire:
        for _ in range(2):
            wire.send(head("Expect: 100-continue", f"Content-Length: {len(body)}", path=path))
            assert wire.reply().status == 100
            wire.send(body)
            assert wire.reply().status == 200


@pytest.mark.parametrize("pipelined", [False, True])
def test_a_chunked_body_is_joined_and_its_trailers_are_not_headers(server, pipelined):
    body = b"".join(chunk(bytes([byte])) for byte in infer_body(id="i" * 5000))
    request = head(CHUNKED, path="/v2/models/mirror/infer") + body + b"0\r\nX-Tenant: b\r\n\r\n"
    seen = json.loads(ask(server, request, pipelined).data["seen"][0])
    assert seen["id"] == "i" * 5000
    assert "x-tenant" not in seen["headers"]


def test_pipelined_replies_keep_their_order(server, tmp_path):
    rest = b"".join(post(infer_body(n)) + post(b"{") + LIVE for n in range(50))
    with Wire(server) as wire:
        wire.send(held(tmp_path, -1) + rest)
        wait_for((tmp_path / "started").exists)
        (tmp_path / "open").touch()
        assert wire.reply().data == {"x": [-1]}
        for n in range(50):
            assert wire.reply().data == {"x": [n]}
            assert (wire.reply().status, wire.reply().json) == (400, {"live": True})
        wire.send(post(infer_body(50)))
        assert wire.reply().data == {"x": [50]}


def test_a_pipeline_longer_than_the_server_reads_ahead_is_all_answered(server):
    with Wire(server) as wire:
        wire.send(b"".join(post(infer_body(n).ljust(5000)) for n in range(200)))
        assert [wire.reply().data["x"] for _ in range(200)] == [[n] for n in range(200)]


@pytest.mark.parametrize(("body", "status"), [(infer_body(), 200), (b"{", 400)])
@pytest.mark.parametrize(
    ("lines", "version"),
    [([], "1.0"), (["Connection: close"], "1.1"), (["Connection: close", *H2C], "1.1")],
)
def test_a_last_request_is_answered_and_then_closed(server, lines, version, body, status):
    with Wire(server) as wire:
        wire.send(post(body, *lines, version=version) + LIVE)
        reply = wire.reply()
        assert (reply.status, reply.headers["connection"]) == (status, "close")
        assert wire.is_closed()


def test_an_offer_of_http2_is_declined_and_the_body_is_kept(server):
    chunked = head(CHUNKED, *H2C) + chunk(infer_body(2)) + chunk(b"")
    with Wire(server) as wire:
        wire.send(post(infer_body(1), *H2C) + chunked + head(*H2C, path="/v2", method="GET"))
        assert [wire.reply().data, wire.reply().data] == [{"x": [1]}, {"x": [2]}]
        assert wire.reply().json["name"] == "kserve-v2"


def test_an_absolute_url_is_served(server):
    assert ask(server, post(infer_body(), path=f"http://{server.http}{ECHO}")).data == {"x": [1]}


BROKEN = {
    "not-http": b"\x16\x03\x01 hello\r\n\r\n",
    "length": head("Content-Length: -1"),
    "two-lengths": head("Content-Length: 1", CHUNKED),
    "chunk": head(CHUNKED) + b"zz\r\n",
    "index-chunk": head(CHUNKED, path=INDEX) + b"zz\r\n",
    "connect": head(method="CONNECT", path="test:80"),
    "connect-path": head(method="CONNECT", path="/v2"),
    "unescaped": head(path="/v2/models/café/infer"),
    "url": head(method="GET", path="http://"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_broken_http_gets_an_error_body(server, kind):
    with Wire(server) as wire:
        wire.send(BROKEN[kind])
        reply = wire.reply()
        assert reply.status == 400
        assert "HTTP" in reply.error and "callback" not in reply.error
        assert wire.is_closed()


@pytest.mark.parametrize("kind", BROKEN)
def test_broken_http_does_not_lose_the_answers_before_it(server, kind):
    with Wire(server) as wire:
        wire.send(post(infer_body(1)) + post(infer_body(2)) + BROKEN[kind])
        assert [wire.reply().data, wire.reply().data] == [{"x": [1]}, {"x": [2]}]
        assert wire.is_closed()


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\nX-Long: ", head(CHUNKED) + chunk(b"{") + b"0\r\nX-Long: "],
    ids=["url", "header", "trailer"],
)
def test_a_head_with_no_end_is_refused(server, start):
    with Wire(server) as wire:
        wire.send(start + b"a" * (2 << 20))
        reply = wire.reply()
        assert reply.status == 431
        assert "65536" in reply.error


def test_a_long_token_fits_in_the_head(server):
    assert ask(server, post(infer_body(), "Authorization: " + "a" * 60_000)).status == 200


@pytest.mark.parametrize(
    ("before", "after"), [(b"", b""), (LIVE, b""), (LIVE, LIVE)], ids=["alone", "last", "middle"]
)
def test_a_caller_who_leaves_is_cancelled(server, tmp_path, before, after):
    def cancelled():
        return server.metric("kserve_v2_requests_total", model="gate", outcome="cancelled")

    earlier = cancelled()
    with Wire(server) as wire:
        wire.send(before + held(tmp_path) + after)
        wait_for((tmp_path / "started").exists)
    wait_for((tmp_path / "ended").exists, seconds=20)
    assert cancelled() == earlier + 1


def test_a_caller_who_falls_silent_is_closed_at_any_stage(monkeypatch):
    class Echo(Model):
        def predict(self, inputs, context):
            return inputs

    with (
        Server({"echo": Echo()}, http_port=0, grpc_port=0, keep_alive_secs=0.05) as server,
        Wire(server) as wire,
    ):
        assert wire.is_closed()
    with Server({"echo": Echo()}, http_port=0, grpc_port=0, read_timeout_secs=0.1) as server:
        for start in (b"POST /v2", post(b"{}")[:-1], post(b"{}", path=INDEX)[:-1]):
            with Wire(server) as wire:
                wire.send(start)
                assert wire.reply().status == 408
                assert wire.is_closed()


@pytest.mark.parametrize("path", ["/v2/health/live", "/v2/health/ready", "/v2/models/echo/ready"])
def test_head_gives_the_headers_of_get_and_no_body(server, path):
    got, headed = server.get(path), server.request("HEAD", path)
    assert (headed.status, headed.body) == (200, b"")
    assert headed.headers["content-length"] == str(len(got.body))
    with Wire(server) as wire:
        wire.send(head("Connection: close", method="HEAD", path=path))
        assert wire.reply().body == b""


def test_every_reply_has_the_date(server):
    def date_of(request):
        return parsedate_to_datetime(ask(server, request).headers["date"]).timestamp()

    for request in (LIVE, post(infer_body()), post(b"{"), BROKEN["url"]):
        assert abs(date_of(request) - time.time()) < 60
    first = date_of(LIVE)
    wait_for(lambda: date_of(LIVE) > first, "the date to move on")


def test_a_connection_that_sends_nothing_is_closed():
    with (
        Server({}, http_port=0, grpc_port=None, read_timeout_secs=0.1) as server,
        Wire(server) as wire,
    ):
        assert wire.is_closed()


def test_a_models_own_head_route_sends_no_body_even_to_a_caller_who_takes_gzip():
    class Files(Model):
        http_routes = [("HEAD", "/file")]

        def execute(self, requests):
            requests[0].send({"body": [bytes(200_000)]})

    with Server({"m": Files()}, http_port=0, grpc_port=None) as server, Wire(server) as wire:
        wire.send(head("Accept-Encoding: gzip", "Connection: close", method="HEAD", path="/file"))
        reply = wire.reply()
    assert (reply.headers["content-length"], reply.body) == ("200000", b"")


def test_a_forwarded_header_gets_the_type_of_its_declared_parameter():
    class Flag(Model):
        request_parameters = {"strict": True}

        def predict(self, inputs, context):
            return {"y": [context.parameters["strict"]]}

    with Server(
        {"echo": Flag()}, http_port=0, grpc_port=None, http_header_pattern="strict"
    ) as server:
        assert ask(server, post(infer_body(), "strict: false")).data == {"y": [False]}
        assert ask(server, post(infer_body(), "strict: banana")).status == 400
