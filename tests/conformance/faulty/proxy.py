"""Passes any REST route and any gRPC method to a real server, through layers that may meddle.

A layer is a function from a call to a reply. It may use `call.forward()`, which asks the layers
behind it, and `call.memory`, a dict that lasts as long as the proxy. If it returns None, the call
goes on as the layer left it.
"""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from conformance.faulty.calls import GrpcCall, GrpcReply, RestCall, RestReply
from harness import Client
from kserve_v2_conformance.wires.grpc import SERVICE, message_classes

_HOP_HEADERS = ("connection", "content-length", "transfer-encoding", "host", "date", "server")
_GRPC_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1))


@contextmanager
def proxy(upstream, *layers, grpc_options=()):
    """Yields a `Client`. A layer that raises fails the test, so a bug cannot pass for a fault."""
    with grpc.insecure_channel(upstream.grpc, _GRPC_OPTIONS) as channel:
        relay = _Relay(upstream, channel, layers)
        with _rest_front(relay) as http_port, _grpc_front(relay, grpc_options) as grpc_port:
            try:
                yield Client(http_port, grpc_port)
            finally:
                assert not relay.crashes, relay.crashes[0]


class _Relay:
    def __init__(self, upstream, channel, layers):
        self._upstream, self._channel, self._layers = upstream, channel, layers
        self._memory = {}
        self.crashes = []

    def answer(self, call):
        try:
            return self._through(self._layers, call)
        except Exception:
            self.crashes.append(traceback.format_exc())
            return call.refuse(500, "the proxy crashed")

    def _through(self, layers, call):
        if not layers:
            return self._ask_rest(call) if isinstance(call, RestCall) else self._ask_grpc(call)
        call = copy(call)
        call.memory, call.forward = self._memory, partial(self._through, layers[1:], call)
        return layers[0](call) or call.forward()

    def _ask_rest(self, call):
        headers, payload = call.serialized()
        target = f"{call.path}?{call.query}" if call.query else call.path
        reply = self._upstream.request(call.method, target, payload or None, _end_to_end(headers))
        return RestReply(reply.status, _end_to_end(reply.headers), reply.body)

    def _ask_grpc(self, call):
        request, reply = message_classes(call.method)
        kind = self._channel.stream_stream if _streams(call.method) else self._channel.unary_unary
        stub = kind(f"/{SERVICE}/{call.method}", request.SerializeToString, reply.FromString)
        try:
            return GrpcReply(stub(call.body, metadata=tuple(call.headers.items()), timeout=60))
        except grpc.RpcError as error:
            return GrpcReply(None, error.code(), error.details())


def _end_to_end(headers):
    return {name: value for name, value in headers.items() if name not in _HOP_HEADERS}


def _streams(method):
    pool = message_classes(method)[0].DESCRIPTOR.file.pool
    return pool.FindMethodByName(f"{SERVICE}.{method}").server_streaming


class _RestServer(ThreadingHTTPServer):
    request_queue_size = 128  # a crowd connects at once


class _RestHandler(BaseHTTPRequestHandler):
    """A reply whose `hangs_up` is true ends its connection with no warning."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        if "transfer-encoding" in headers:
            payload = b"".join(self._chunks())
        else:
            payload = self.rfile.read(int(headers.get("content-length", 0)))
        reply = self.server.relay.answer(RestCall(self.command, self.path, headers, payload))
        headers, payload = reply.serialized()
        self.send_response_only(reply.status)
        for name, value in (headers | {"content-length": len(payload)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)
        self.close_connection |= getattr(reply, "hangs_up", False)

    do_POST = do_PUT = do_DELETE = do_GET

    def _chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()


@contextmanager
def _rest_front(relay):
    with _RestServer(("127.0.0.1", 0), _RestHandler) as server:
        server.relay = relay
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _GrpcHandler(grpc.GenericRpcHandler):
    def __init__(self, relay):
        self._relay = relay

    def service(self, details):
        method = details.method.rpartition("/")[2]
        request, reply = message_classes(method)
        codecs = request.FromString, reply.SerializeToString
        if _streams(method):
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, method), *codecs)
        return grpc.unary_unary_rpc_method_handler(partial(self._answer, method), *codecs)

    def _answer(self, method, body, context):
        reply = self._relay.answer(GrpcCall(method, dict(context.invocation_metadata()), body))
        if not reply.ok:
            context.abort(reply.status, reply.error)
        return reply.body

    def _stream(self, method, bodies, context):
        try:
            yield from self._answer(method, bodies, context)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())


@contextmanager
def _grpc_front(relay, options):
    with ThreadPoolExecutor(32) as threads:
        settings = (*_GRPC_OPTIONS, ("grpc.so_reuseport", 0), *options)
        server = grpc.server(threads, [_GrpcHandler(relay)], options=settings)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()
