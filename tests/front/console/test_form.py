"""What is typed into the form is what the model gets."""

import json
import os

from playwright.sync_api import expect

from front.console.actions import button, code, region, run_code, send, visit
from front.console.models import png

ROWS = [[1, 2, 3, 4], [5, 6, 7, 8]]
ACCEPTED = {
    "[[1,2,3,4],[5,6,7,8]]": ROWS,
    "[1, 2, 3, 4,],\n[5, 6, 7, 8],": ROWS,
    "[[1. 2. 3. 4.]\n [5. 6. 7. 8.]]": ROWS,
    "1, 2, 3, 4, 5, 6, 7, 8": ROWS,
    "1,2,3,4,\n\n5 6 7 8\n": ROWS,
    "a\tb\tc\td\n1\t2\t3\t4\n5\t6\t7\t8\n\t\t\t\n": ROWS,
    "1,5\t2\t3\t4,25": [[1.5, 2, 3, 4.25]],
    "0,125;2;3;4;": [[0.125, 2, 3, 4]],
    ".2, +3, -007, 1E-2,": [[0.2, 3, -7, 0.01]],
    "1\t\t3\t#N/A": [[1, "NaN", 3, "NaN"]],
    "2": [[2, 2, 2, 2]],
}
REFUSED = {
    "[[1,2,3],[4,5,6,7,8]]": "row 1 has 3 values, but a row takes 4",
    "1,2,3,4\n\n5,6,7": "row 2 (line 3) has 3 values, but a row takes 4",
    "[[1,2],[3,4]]": "row 1 has 2 values, but a row takes 4",
    "[[1,2,3,4,5,6,7,8]]": "row 1 has 8 values, but a row takes 4",
    "1\n2\n3\n4": "row 1 has 1 value, but a row takes 4",
    "1, 2, 3": "shape [1, 4] needs 4 values, got 3",
    "1,2,3,4\n5,6,seven,8": 'line 2, value 3: "seven" is not a number',
    "1,,3,4": "line 1, value 2: it is empty",
    "1,234\t2\t3\t4": "line 1, value 1: 1,234 may be 1.234 or 1234",
    "1, 2, 3, 1e39": "line 1, value 4: FP32 cannot hold 1e39",
    "[[1,2,3,4], 5]": "line 1, value 5: it stands outside the brackets",
    "[[1,2,3,4]": "line 1: a closing bracket is missing",
}


def codes_for(page, label, texts):
    """The shown code, once each text has replaced "1, 2, 3, 4". One trip is far quicker."""
    return page.get_by_label(label).evaluate(
        """(box, texts) => texts.map((text) => {
            for (box.value of ["1, 2, 3, 4", text])
                box.dispatchEvent(new Event("input", {bubbles: true}));
            return document.querySelector(".code").textContent;
        })""",
        list(texts),
    )


def body_in(command):
    return json.loads(command.split("-d '")[1].removesuffix("'"), parse_constant=str)


def test_rows_are_read_as_they_were_typed_or_the_fault_is_placed(page, server):
    visit(page, server, "grade")
    got = [body_in(each)["x"] for each in codes_for(page, "Values of x", ACCEPTED)]
    assert dict(zip(ACCEPTED, got, strict=True)) == ACCEPTED
    for fault, shown in zip(REFUSED.values(), codes_for(page, "Values of x", REFUSED), strict=True):
        assert shown.startswith(f'# input "x": {fault}')
    page.get_by_label("Values of x").fill("[[1,2,3],[4,5,6,7,8]]")
    expect(send(page, "Error")).to_contain_text('input "x": row 1 has 3 values')
    page.get_by_label("Values of x").fill("7\t1\t1\t1\n.2\t.2\t.2\t.4\n")
    expect(send(page).locator("pre")).to_have_text('["high", "low"]')

    visit(page, server, "ids")
    button(page, "Python").click()
    *faults, good = codes_for(
        page, "Values of x", ["1.5", "-3", str(2**64), "1 2\n3 4", "2.0\n1e3"]
    )
    assert [f"whole numbers from 0 to {2**64 - 1}" in each for each in faults[:3]] == [True] * 3
    assert "this input is one list" in faults[3]
    assert "np.array([2, 1000]," in good


def test_each_line_is_a_value_unless_the_lines_are_joined(page, server):
    visit(page, server, "size")
    page.get_by_label("Values of file").fill("one\n\nthree\n")
    expect(region(page, "Request")).to_contain_text("2 values. Each line is a value. Empty lines")
    expect(send(page).locator("pre")).to_have_text("[3, 5]")
    page.get_by_label("Send all the lines as one value").check()
    expect(send(page).locator("pre")).to_have_text("[11]")


def test_outputs_and_parameters_can_be_chosen_and_are_kept(page, server):
    visit(page, server, "grade")
    page.get_by_label("Values of x").fill("1, 1, 1, 1")
    page.get_by_label("predict_proba").check()
    page.get_by_label("threshold").fill("high")
    expect(send(page, "Error")).to_contain_text('parameter "threshold": write a number')
    page.get_by_label("threshold").fill(".2")
    page.get_by_label("shout").select_option("true")
    visit(page, server, "ids")
    page.go_back()
    expect(page.get_by_label("threshold")).to_have_value(".2")
    page.reload()
    answer = send(page)
    expect(answer.locator("pre")).to_have_text('["HIGH"]')
    expect(answer.get_by_role("listitem")).to_have_text(["no0.75", "yes0.25"])
    for language in ("curl", "v2 curl", "Python"):
        printed = run_code(page, language)
        assert "HIGH" in printed and "0.75" in printed
    button(page, "Reset").click()
    expect(page.get_by_label("Values of x")).to_have_value("0.5, 0.5, 0.5, 0.5")
    expect(page.get_by_label("predict_proba")).not_to_be_checked()


def test_the_form_and_the_code_follow_a_csv_file(page, server, tmp_path):
    rooms = tmp_path / "rooms.csv"
    rooms.write_text("Rooms\nHeight;Width\n2,5;3\n4;5\n")
    visit(page, server, "area")
    page.get_by_label("CSV file").set_input_files(rooms)
    expect(page.get_by_label("Values of width")).to_be_hidden()
    expect(region(page, "Request")).to_contain_text("Height;Width")
    expect(code(page)).to_contain_text("rooms.csv")
    expect(send(page)).to_contain_text("were skipped: 1.areaFP64[2][7.5, 20]")
    for language in ("Python", "curl"):
        assert "[7.5,20.0]" in run_code(page, language, tmp_path)

    rooms.write_text("height,width\n6,7\n")
    os.utime(rooms, (0, 1e9))  # as if it had been edited some time later
    expect(send(page, "Error")).to_contain_text("rooms.csv has changed or moved")
    page.get_by_label("CSV file").set_input_files(rooms)
    expect(send(page)).to_contain_text("[42]")

    button(page, "Remove").click()
    expect(code(page)).to_contain_text('{"width": [0.5], "height": [0.5]}')
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('width\\theight\\n2\\t3\\n4\\t1,5\\n')")
    page.get_by_label("Values of width").press("Control+V")
    expect(send(page)).to_contain_text("[6, 6]")
    assert "[6.0,6.0]" in run_code(page, "curl", tmp_path)


def test_a_typed_function_has_its_choices_and_defaults(page, server):
    visit(page, server, "mood")
    expect(region(page, "Request")).to_contain_text("What was <b>said</b>")
    expect(page.get_by_label("Values of top_k")).to_have_value("3")
    answer = send(page)
    expect(answer).to_contain_text("['hello', 'hello', 'warm', 3, False, [], None]")
    expect(answer.get_by_role("listitem")).to_have_text(["glad0.75", "sad0.25"])
    assert body_in(code(page).text_content()).keys() == {"text", "author"}

    page.get_by_label("Values of author").fill('{"name": "Ada", age: 36}')
    expect(send(page, "Error")).to_contain_text('input "author": this is not JSON')
    page.get_by_label("Values of author").fill('{"name": "Ada", "age": 36}')
    page.get_by_label("Values of text").fill("a\nb")
    page.get_by_label("Value of tone").select_option(label="plain")
    page.get_by_label("Value of loud").select_option(label="true")
    page.get_by_label("Values of top_k").fill("5")
    page.get_by_label("Values of tags").fill("x\ny")
    page.get_by_role("checkbox", name="weight").check()
    page.get_by_label("Values of weight").fill(".5")
    seen = "'Ada', 'plain', 5, True, ['x', 'y'], 0.5]"
    expect(send(page)).to_contain_text(f"['a\\nb', {seen}")
    for language in ("curl", "Python"):
        assert seen in run_code(page, language)
    page.get_by_label("Values of spans").fill("[[], [4]]")
    expect(code(page)).to_contain_text('input "spans": its lists are uneven')
    button(page, "curl").click()
    assert body_in(code(page).text_content())["spans"] == [[], [4]]


def test_a_function_takes_and_gives_images(page, server, tmp_path):
    (tmp_path / "wide.png").write_bytes(png(120, 40))
    visit(page, server, "halve")
    page.get_by_label("Files for photo").set_input_files(tmp_path / "wide.png")
    page.get_by_label("Values of by").fill("4")
    expect(send(page).get_by_role("img")).to_have_attribute("width", "30")
    visit(page, server, "sides")
    page.get_by_label("Files for photo").set_input_files(tmp_path / "wide.png")
    expect(send(page).get_by_role("listitem")).to_have_text(["result 120", "result 40"])
    assert '"output":120' in run_code(page, "curl", tmp_path)
