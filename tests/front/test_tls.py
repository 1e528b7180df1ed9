"""TLS and mutual TLS, on both ports and both gRPC engines."""

import http.client
import json
import ssl

import grpc
import numpy as np
import psutil
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from harness import FREE_PORTS, launch, run, serve, tensor, wait_for
from kserve_v2 import LoadError, Model, Server
from operated import call, message, write_witness


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("tls")
    write_witness(root / "models")
    (root / "empty").mkdir()
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(root / "ca")
    for name, authority in (("server", ours), ("client", ours), ("stranger", theirs)):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(root / f"{name}.crt")
        issued.private_key_pem.write_to_path(root / f"{name}.key")
    key = serialization.load_pem_private_key((root / "server.key").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    lock = serialization.BestAvailableEncryption(b"password")
    (root / "locked.key").write_bytes(key.private_bytes(*form, lock))
    (root / "junk").write_text("not PEM")
    return root


def https(server, files, who=None, word="hello"):
    """The status of an inference, or None if there is no reply."""
    context = ssl.create_default_context(cafile=files / "ca")
    if who:
        context.load_cert_chain(files / f"{who}.crt", files / f"{who}.key")
    connection = http.client.HTTPSConnection(server.http, context=context, timeout=60)
    try:
        body = json.dumps({"inputs": [tensor("x", "BYTES", [word] * 8)]})
        connection.request("POST", "/v2/models/witness/infer", body)
        reply = connection.getresponse()
        assert json.loads(reply.read())
        return reply.status
    except (ssl.SSLError, ConnectionError):
        return None
    finally:
        connection.close()


def grpcs(server, files, who=None, method="ModelInfer"):
    pair = [(files / f"{who}.{kind}").read_bytes() for kind in ("key", "crt")] if who else []
    credentials = grpc.ssl_channel_credentials((files / "ca").read_bytes(), *pair)
    return call(server, method, message(), credentials=credentials)[0]


def tls_flags(files):
    return f"--tls-cert={files}/server.crt", f"--tls-key={files}/server.key"


@pytest.mark.parametrize("engine", ["fast", "aio"])
def test_tls(files, engine):
    flags = f"--grpc-engine={engine}", "--max-request-bytes=2000000", *tls_flags(files)
    with serve(files / "models", *flags) as server:
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            server.get("/v2")
        assert call(server, "ServerLive")[0] == "UNAVAILABLE"
        assert https(server, files) == https(server, files, word="a" * 200_000) == 200
        assert https(server, files, word="a" * 1_000_000) == 413
        assert grpcs(server, files) == grpcs(server, files, method="ModelStreamInfer") == "OK"
        assert f"https://{server.http}" in server.log and "Traceback" not in server.log
    assert server.process.returncode == 0


@pytest.mark.parametrize("engine", ["fast", "aio"])
def test_mutual_tls(files, engine):
    flags = f"--grpc-engine={engine}", f"--tls-client-ca={files}/ca", *tls_flags(files)
    with serve(files / "models", *flags) as server:
        at_the_start = server.log
        for who in (None, "stranger"):
            assert https(server, files, who) is None
            assert grpcs(server, files, who) == "UNAVAILABLE"
        assert https(server, files, "client") == 200
        assert grpcs(server, files, "client") == "OK"
        assert server.request("GET", "/v2/health/ready", port=server.metrics_port).status == 200
        assert server.log == at_the_start, "a failed handshake must not put bare lines in the log"


def triton_flags(files):
    flags = [f"--model-repository={files}/empty", *FREE_PORTS]
    flags += ["--http-address=127.0.0.1", "--grpc-address=127.0.0.1", "--grpc-use-ssl=1"]
    return [*flags, *(flag.replace("tls", "grpc-server", 1) for flag in tls_flags(files))]


@pytest.mark.parametrize("mutual", [False, True])
def test_tritons_flags_cover_grpc_alone(files, mutual):
    more = f"--grpc-use-ssl-mutual={mutual}", f"--grpc-root-cert={files}/ca"
    with launch("tritonserver", *triton_flags(files), *more) as server:
        assert server.get("/v2").status == 200
        assert call(server, "ServerLive")[0] == "UNAVAILABLE"
        assert grpcs(server, files, "client", "ServerLive") == "OK"
        assert grpcs(server, files, None, "ServerLive") == ("UNAVAILABLE" if mutual else "OK")


def test_tritons_flags_do_not_drop_our_client_check(files):
    result = run("tritonserver", *triton_flags(files), f"--tls-client-ca={files}/ca")
    assert result.returncode == 1 and "not both" in result.stdout


@pytest.mark.parametrize(
    ("certificate", "key", "authority", "words"),
    [
        ("server.crt", "", "", "needs both"),
        ("", "", "ca", "needs both"),
        ("absent", "server.key", "", "absent: No such file"),
        ("empty", "server.key", "", "empty: Is a directory"),
        ("junk", "server.key", "", "junk and .* must be a PEM certificate"),
        ("server.crt", "client.key", "", "its own key"),
        ("server.crt", "locked.key", "", "no password"),
        ("server.crt", "server.key", "junk", "junk must hold PEM certificates"),
    ],
)
def test_bad_files_stop_the_start(files, certificate, key, authority, words):
    names = {"tls_cert": certificate, "tls_key": key, "tls_client_ca": authority}
    paths = {option: str(files / name) for option, name in names.items() if name}
    server = Server(files / "models", http_port=0, grpc_port=0, **paths)
    with pytest.raises(LoadError, match=words), server:
        pass


def test_a_large_reply_arrives_over_tls_and_one_that_is_never_read_is_dropped(files):
    class Large(Model):
        def predict(self, inputs, context):
            return {"y": np.zeros(30 << 20, np.uint8)}

    options = {"tls_cert": files / "server.crt", "tls_key": files / "server.key"}
    context = ssl.create_default_context(cafile=files / "ca")
    body = json.dumps({"inputs": [], "parameters": {"binary_data_output": True}})
    with Server(
        {"m": Large()}, http_port=0, grpc_port=None, read_timeout_secs=2, **options
    ) as server:
        caller = http.client.HTTPSConnection("127.0.0.1", server.http_port, context=context)
        caller.request("POST", "/v2/models/m/infer", body)
        assert len(caller.getresponse().read()) > 30 << 20
        caller.request("POST", "/v2/models/m/infer", body)
        ours, process = caller.sock.getsockname(), psutil.Process()
        wait_for(lambda: ours not in [c.raddr for c in process.net_connections()], "the drop", 30)
        caller.close()
