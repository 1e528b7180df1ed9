"""Sign-ins and faults that SeaweedFS lacks, on one loopback server that stands in for a cloud."""

import hashlib
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import trustme
from botocore.credentials import SSOProvider

from kserve_v2 import LoadError
from kserve_v2.engine.storage.mirror import Mirror

LATER = "2099-01-01T00:00:00Z"
FILES = {"a": "one"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        cloud, url = self.server, urlsplit(self.path)
        if url.path == "/federation/credentials":
            assert self.headers["x-amz-sso_bearer_token"] == "sso-token"
            keys = {"accessKeyId": "FROMSSO", "secretAccessKey": "s", "sessionToken": "t"}
            return self.reply(json.dumps({"roleCredentials": keys | {"expiration": 4 * 10**12}}))
        if url.path.startswith("/latest/"):
            cloud.metadata_calls += 1
            keys = {"AccessKeyId": "FROMMACHINE", "SecretAccessKey": "s", "Token": "t"}
            is_role = url.path.endswith("/role")
            return self.reply(json.dumps(keys | {"Expiration": LATER}) if is_role else "role")
        signature = self.headers["Authorization"]
        cloud.signatures.append(signature)
        cloud.urls.append(self.path)
        if cloud.failures:
            cloud.failures -= 1
            return self.reply("", 503)
        if cloud.region and f"/{cloud.region}/" not in signature:
            return self.reply("<Error><Code>PermanentRedirect</Code></Error>", 301)
        if key := url.path.removeprefix("/bucket").removeprefix("/"):
            key = unquote(key)
            return self.reply(cloud.objects.get(key, ""), 200 if key in cloud.objects else 404)
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(text)}</Size><ETag>{hash(text)}</ETag>"
            f"<LastModified>{LATER}</LastModified></Contents>"
            for key, text in cloud.objects.items()
        )
        return self.reply(f"<ListBucketResult>{entries}</ListBucketResult>")

    do_HEAD = do_PUT = do_GET

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if "subject_token" in form:
            token = "for-" + form["subject_token"][0]
            return self.reply(json.dumps({"access_token": token, "expires_in": 3600}))
        assert "Credential=BASE/" in self.headers["Authorization"]
        keys = {"AccessKeyId": "FROMROLE", "SecretAccessKey": "s", "SessionToken": "t"}
        text = "".join(f"<{k}>{v}</{k}>" for k, v in (keys | {"Expiration": LATER}).items())
        for tag in ("Credentials", "AssumeRoleResult", "AssumeRoleResponse"):
            text = f"<{tag}>{text}</{tag}>"
        return self.reply(text)

    def reply(self, text, status=200):
        self.send_response_only(status)
        usual = {"Content-Length": len(text), "ETag": "1", "Last-Modified": self.date_time_string()}
        for name, value in (usual | {"x-amz-bucket-region": self.server.region}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.encode())


@contextmanager
def running_cloud(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        server.objects, server.signatures, server.urls = {"m/a": "one"}, [], []
        server.failures = server.metadata_calls = 0
        server.region = None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    with running_cloud() as server:
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "GOOGLE_BASE_URL"):
            monkeypatch.setenv(name, server.url)
        yield server


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def contents(scheme="s3"):
    mirror = Mirror(f"{scheme}://bucket/m")
    with mirror.opened():
        top = mirror.refresh(())
        paths = {str(path.relative_to(top)): path for path in top.rglob("*")}
        return {name: path.read_text() if path.is_file() else None for name, path in paths.items()}


@pytest.mark.parametrize("variable", ["awsAnonymousCredential", "AWS_SKIP_SIGNATURE"])
def test_a_public_bucket_is_read_with_no_signature(cloud, monkeypatch, variable):
    monkeypatch.setenv(variable, "True")
    assert (contents(), set(cloud.signatures)) == (FILES, {None})


@pytest.mark.parametrize(("profile", "key"), [("role", "FROMROLE"), ("sso", "FROMSSO")])
def test_a_profile_signs_in(cloud, no_keys, monkeypatch, tmp_path, profile, key):
    start = f"{cloud.url}/start"
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id = BASE\naws_secret_access_key = s\n"
        "[profile role]\nrole_arn = arn:aws:iam::123456789012:role/read\nsource_profile = base\n"
        f"[profile sso]\nsso_start_url = {start}\nsso_region = us-east-1\n"
        "sso_account_id = 123456789012\nsso_role_name = read\n"
    )
    login = tmp_path / f"{hashlib.sha1(start.encode()).hexdigest()}.json"
    login.write_text(json.dumps({"accessToken": "sso-token", "expiresAt": LATER}))
    monkeypatch.setattr(SSOProvider, "_SSO_TOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", profile)
    assert contents() == FILES
    assert all(f"Credential={key}/" in each for each in cloud.signatures)


def test_the_machines_identity_is_used_unless_it_is_turned_off(cloud, no_keys, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises(LoadError, match=r"no AWS credentials.*awsAnonymousCredential=true"):
        contents()
    assert cloud.metadata_calls == 0
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")  # The fixture is the service.
    assert contents() == FILES
    assert "Credential=FROMMACHINE/" in cloud.signatures[0]


def test_a_certificate_is_checked_unless_a_variable_says_otherwise(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bundle := str(tmp_path / "ca.pem"))
    monkeypatch.setattr("kserve_v2.engine.storage.buckets._RETRIES", {"max_retries": 0})
    with running_cloud(tls) as cloud:
        monkeypatch.setenv("AWS_ENDPOINT_URL", cloud.url)
        with pytest.raises(LoadError, match="could not be downloaded"):
            contents()
        assert not cloud.urls
        ways = {"S3_VERIFY_SSL": "0", "AWS_ALLOW_INVALID_CERTIFICATES": "true"}
        for name, value in (ways | {"AWS_CA_BUNDLE": bundle}).items():
            with monkeypatch.context() as changed:
                changed.setenv(name, value)
                assert contents() == FILES


def test_obstores_proxy_and_kserves_virtual_bucket(cloud, monkeypatch):
    monkeypatch.setenv("AWS_PROXY_URL", cloud.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://localhost:1")
    monkeypatch.setenv("S3_USER_VIRTUAL_BUCKET", "true")
    assert contents() == FILES
    assert cloud.urls[-1] == "http://bucket.localhost:1/m/a"


def test_a_failing_server_is_given_time(cloud, monkeypatch):
    cloud.failures = 1
    began = time.monotonic()
    assert contents() == FILES
    assert time.monotonic() - began >= 1


def test_a_bucket_is_followed_to_its_region(cloud, monkeypatch):
    cloud.region = "eu-north-1"
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    assert contents() == FILES


def test_two_slashes_in_a_key_are_one_in_its_path(cloud):
    cloud.objects |= {"m//b": "two", "m/c//d": "three", "m//empty": "", "m/e/": "", "m/": ""}
    expected = {"b": "two", "c": None, "c/d": "three", "empty": "", "e": None}
    assert contents() == FILES | expected
    with pytest.raises(LoadError, match='the key "m//b" holds //; rename it'):
        contents("gs")
    cloud.objects["m/b"] = "other"
    with pytest.raises(LoadError, match='"m//b" and "m/b" name the same file'):
        contents()


def test_google_is_read_with_no_sign_in_only_if_none_was_given(cloud, monkeypatch, tmp_path):
    assert (contents("gs"), set(cloud.signatures)) == (FILES, {None})
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "typo.json"))
    with pytest.raises(LoadError, match=r"typo\.json"):
        contents("gs")


def test_google_takes_an_external_account(cloud, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("pod")
    account = {
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.url}/token",
        "credential_source": {"file": str(tmp_path / "token")},
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    assert (contents("gs"), set(cloud.signatures)) == (FILES, {"Bearer for-pod"})
