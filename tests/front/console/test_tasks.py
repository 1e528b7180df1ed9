"""Models whose tensors show a task get a view that suits it."""

import pytest
from playwright.sync_api import expect

from front.console.actions import button, fits_the_window, region, run_code, send, visit
from front.console.models import MARKUP, png


@pytest.fixture(autouse=True)
def _phone(page):
    page.set_viewport_size({"width": 375, "height": 700})


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_a_chat_sends_its_history_and_loses_no_question(page, server):
    visit(page, server, "talker")
    turns = page.get_by_role("log").locator("li > p")
    page.get_by_label("System prompt").fill("Be brief")
    page.get_by_label("ending").fill("!")
    say(page, MARKUP)
    first = [MARKUP, f"system user {MARKUP}!"]
    expect(turns).to_have_text(first)
    expect(page.get_by_role("log")).to_contain_text("cut off at the length limit")
    say(page, "fail")
    expect(page.get_by_role("alert")).to_contain_text("a forbidden word")
    expect(page.get_by_label("Message", exact=True)).to_have_value("fail")
    say(page, "go on")
    second = ["go on", "system user assistant user go on"]
    expect(turns).to_have_text(first + second)
    button(page, "Stop").click()
    expect(page.get_by_role("log")).to_contain_text("Stopped")
    page.reload()
    expect(turns).to_have_text(first + second)
    assert fits_the_window(page)
    assert run_code(page, "curl").count("assistant") == 2
    button(page, "New chat").click()
    expect(turns).to_have_count(0)
    button(page, "Try it").click()
    page.get_by_label("Values of text_input").fill("one\nprompt")
    expect(send(page).get_by_text("prompt one prompt.", exact=True)).to_be_visible()


def test_documents_are_ranked_for_one_query(page, server):
    visit(page, server, "ranker")
    page.get_by_label("Values of query").fill("cat")
    page.get_by_label("Values of document").fill(f"{MARKUP}\ncat and cat\na cat")
    expect(send(page).get_by_role("listitem")).to_have_text(
        [
            "1. cat and cat (document 2)0.5",
            "2. a cat (document 3)0.25",
            f"3. {MARKUP} (document 1)0",
        ]
    )
    assert '{"score":[0.0,0.5,0.25]}' in run_code(page, "curl")


def test_an_image_is_shown_with_its_labels_or_boxes(page, server, tmp_path):
    visit(page, server, "namer")
    size = f"{len(png(40, 30))} bytes"
    expect(send(page).get_by_role("listitem")).to_have_text([f"{size}0.75", f"{MARKUP}0.25"])
    expect(region(page, "Answer").get_by_role("img")).to_have_attribute("width", "40")
    assert size in run_code(page, "curl", tmp_path)

    visit(page, server, "finder")
    expect(send(page, "Error")).to_contain_text('input "image": choose a file')
    upload = {"name": "wide.png", "mimeType": "image/png", "buffer": png(400, 100)}
    page.get_by_label("Files for image").set_input_files([upload])
    result = send(page).get_by_role("figure")
    expect(result.get_by_role("listitem")).to_have_text(["cat0.9"])
    expect(result.locator("svg")).to_have_text("cat")
    image, box = result.evaluate("""(figure) => ["canvas", "rect"].map(
        (each) => figure.querySelector(each).getBoundingClientRect().toJSON())""")
    assert box["left"] - image["left"] == pytest.approx(image["width"] / 4, abs=3)
    assert box["height"] == pytest.approx(image["height"] / 2, abs=6)
    assert fits_the_window(page)
