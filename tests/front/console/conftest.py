"""A server with one model of each kind, and headless Chromium."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from front.console.models import write_models
from harness import serve, tool

expect.set_options(timeout=30_000)
NO_OTHER_HOSTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = write_models(tmp_path_factory.mktemp("models"))
    with serve(folder, "--exit-on-error=false") as running:
        yield running


@pytest.fixture(scope="package")
def browser():
    chromium = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_OTHER_HOSTS)


@pytest.fixture
def page(browser):
    """A test fails if a script fails or breaks the policy, or if another host is asked."""
    faults, hosts = [], set()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        yield page
        assert hosts == {urlsplit(page.url).netloc}
    assert not faults
