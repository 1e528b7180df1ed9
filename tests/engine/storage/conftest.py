import hashlib
import json
import os
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from obstore.store import S3Store

from harness import Client, tool, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not/a-real-secret"}
PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """The temporary folder of the servers that a test starts, which get no real credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3_", "AZURE_", "GOOGLE_", "HF_TOKEN")):
            monkeypatch.delenv(name)
    (folder := tmp_path / "tmp").mkdir()
    own = {"TMPDIR": folder, "HF_HOME": tmp_path / "hf", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    own |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), tmp_path / "none")
    own |= {"AWS_EC2_METADATA_DISABLED": "true", "CLOUDSDK_CONFIG": tmp_path / "none"}
    own |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), "127.0.0.1:1")
    for name, value in (own | KEYS).items():
        monkeypatch.setenv(name, str(value))
    return folder


@pytest.fixture(scope="package")
def seaweed(tmp_path_factory):
    """The port of a real S3 server."""
    weed, folder = tool("weed"), tmp_path_factory.mktemp("seaweed")
    keys = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    with ExitStack() as stack:
        listeners = {p: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for p in PORTS}
        ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
    command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=16", "-volume.max=100"]
    command += ["-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in ports.items())]
    # One volume for each bucket is enough; the default is seven.
    env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=env)

    def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(OSError):
            return Client(ports["s3.port"], 0).get("/status").status == 200

    try:
        wait_for(answers, "SeaweedFS to start")
        yield ports["s3.port"]
    finally:
        process.kill()
        process.wait()


class Bucket:
    def __init__(self, port):
        self.name, self.address = f"b{uuid.uuid4().hex[:8]}", f"127.0.0.1:{port}"
        self.url = f"s3://{self.name}"
        self.store = S3Store(
            self.name, endpoint=f"http://{self.address}", client_options={"allow_http": True}
        )
        self.put_empty("")

    def put(self, files):
        for key, text in files.items():
            self.store.put(key, text.encode())

    def put_empty(self, key):
        """Makes the bucket or a folder's marker, which obstore cannot."""
        user, url = ":".join(KEYS.values()), f"http://{self.address}/{self.name}/{key}"
        empty = f"x-amz-content-sha256: {hashlib.sha256().hexdigest()}"
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", user, "-H", empty]
        subprocess.run([tool("curl"), "-fsS", "-X", "PUT", *signed, url], check=True, timeout=60)


@pytest.fixture
def bucket(seaweed, downloads, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{seaweed}")
    return Bucket(seaweed)


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(self.path)
        hub.calls.append((path, self.headers["Authorization"]))
        if hub.is_down:
            return self.send_error(403)
        if hub.failures:
            hub.failures -= 1
            return self.send_error(503)
        is_listing = path.startswith("/api/")
        body = (hub.listing() if is_listing else hub.files[path.split("/", 5)[5]]).encode()
        if wanted := self.headers["Range"]:
            hub.ranges.append(wanted)
            body = body[int(wanted.removeprefix("bytes=").partition("-")[0]) :]
        self.send_response(206 if wanted else 200)
        if breaks := len(body) > hub.breaks_after:
            self.send_header("Content-Length", len(body))
        self.end_headers()  # With no length, a cut looks like the end.
        with suppress(OSError):
            self.wfile.write(body[:-1])
            if is_listing or (hub.flowing.wait(60) and not (hub.cuts_short or breaks)):
                self.wfile.write(body[-1:])
        return None

    def do_HEAD(self):
        hub = self.server
        text = hub.files[self.path.split("/", 5)[5]]
        self.send_response(403 if hub.is_gated else 200)
        if hub.is_gated:
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", len(text))
        self.send_header("ETag", hashlib.sha1(text.encode()).hexdigest())
        self.send_header("X-Repo-Commit", self.path.split("/")[4])
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    """The routes of the Hub that a download uses, with faults on demand."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files, self.calls, self.flowing = {}, [], threading.Event()
        self.is_down = self.cuts_short = self.lists_names_alone = self.is_gated = False
        self.failures, self.ranges, self.breaks_after = 0, [], float("inf")
        self.flowing.set()

    def listing(self):
        files = [
            {"rfilename": name, "size": len(text), "blobId": str(hash(text))}
            for name, text in self.files.copy().items()
        ]
        files = [{"rfilename": name} for name in self.files] if self.lists_names_alone else files
        return json.dumps({"id": "acme/models", "sha": self.commit, "siblings": files})

    @property
    def commit(self):
        return hashlib.sha1(repr(self.files).encode()).hexdigest()

    @property
    def fetched(self):
        return sorted(path.split("/", 5)[5] for path, _ in self.calls if "/resolve/" in path)


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()
