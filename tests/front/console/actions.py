"""What a person does in the console."""

import os
import subprocess
import sys
from urllib.parse import urlencode

from playwright.sync_api import expect

from harness import tool


def visit(page, server, model):
    page.goto(f"http://127.0.0.1:{server.http_port}/ui#{urlencode({'model': model})}")
    expect(page.get_by_role("heading", level=1)).to_have_text(model)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def send(page, status="200 OK"):
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_have_text(status)
    return region(page, "Answer")


def code(page):
    return region(page, "Code").locator("pre")


def download(page, name):
    with page.expect_download() as started:
        button(page, name).click()
    return started.value


def run_code(page, language, folder=None, **env):
    """What the shown code prints, once the files that the page offers are in the folder."""
    button(page, language).click()
    for name in region(page, "Code").get_by_role("button", name="Download").all_text_contents():
        file = download(page, name)
        file.save_as(folder / file.suggested_filename)
    text = code(page).text_content()
    tool("curl")
    command = [sys.executable, "-c"] if language == "Python" else ["bash", "-c"]
    result = subprocess.run(
        [*command, text],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 0, f"{text}\n{result.stderr}"
    return result.stdout


def fits_the_window(page):
    """Whether every control is within the window's width, with no need to scroll sideways."""
    return page.evaluate("""() => document.documentElement.scrollWidth === innerWidth &&
        [...document.querySelectorAll("main :is(button, input, select, textarea, canvas, .pill)")]
            .every((each) => each.getBoundingClientRect().right <= innerWidth)""")
