"""The runner through a proxy that ends mutual TLS, to a model that wants a header."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
import trustme

from harness import serve, write_model
from kserve_v2_conformance import CannotTest, Options, run

NEEDS_A_HEADER = """
class Echo(Model):
    def predict(self, inputs, context):
        assert context.request.headers["x-team"] == "models"
        return inputs
"""


@contextmanager
def tls_in_front_of(port, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2", "http/1.1"])
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def join(reader, writer):
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, their_writer), copy(their_reader, writer))

    with asyncio.Runner() as runner:
        proxy = runner.run(asyncio.start_server(join, "127.0.0.1", 0, ssl=context))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            proxy.close()


def test_every_client_uses_the_certificates_and_headers(tmp_path):
    authority, ca, client = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "client.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(client)
    with (
        serve(write_model(tmp_path / "echo", NEEDS_A_HEADER)) as server,
        tls_in_front_of(server.http_port, authority) as http,
        tls_in_front_of(server.grpc_port, authority) as grpc,
    ):
        report = run(
            Options(
                http=http,
                grpc=grpc,
                ca_cert=ca,
                client_cert=client,
                headers={"X-Team": "models"},
                checks=["valid_request_succeeds", "tritonclient"],
            )
        )
        assert [each for each in report.results if each.outcome != "passed"] == []
        for address in ({"http": http}, {"grpc": grpc}):
            with pytest.raises(CannotTest, match="cannot reach"):
                run(Options(**address, tls=True, client_cert=client))
