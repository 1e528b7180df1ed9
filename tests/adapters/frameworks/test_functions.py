"""A typed function is a model. Each is held against the same function called directly."""

import base64
import io
import json
import random
import re
import subprocess
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import httpx
import jsonschema
import numpy as np
import pandas as pd
import pydantic
import pytest
from numpy.typing import NDArray
from PIL import Image

from harness import Client, serve, tensor, wait_for
from kserve_v2 import InvalidRequest, LoadError, Request, Server, batched


def words(
    text: str,
    top_k: Annotated[int, pydantic.Field(ge=1)] | None = 3,
    case: Literal["lower", "upper"] = "lower",
) -> dict[str, float]:
    return {getattr(word, case)(): len(word) / 2 for word in text.split()[:top_k]}


def echo(
    numbers: list[int | None] = (),
    rows: list[list[float]] = (),
    texts: list[str] | None = (),
    anything=0,
):
    return [numbers, rows, texts, anything]


@dataclass
class Line:
    price: float
    count: int = 1


class Order(pydantic.BaseModel):
    lines: list[Line]
    note: str | None = None


@dataclass
class Bill:
    total: float
    note: str | None
    prices: list[float]
    by_count: dict[int, float]


def bill(order: Order) -> Bill:
    prices = [line.price * line.count for line in order.lines]
    return Bill(sum(prices), order.note, prices, {e.count: e.price for e in order.lines})


def power(n: int) -> int:
    return 2**n


def first(line: Line) -> int:
    return line.price


def logs(x: np.ndarray[tuple[int, Literal[2]], np.dtype[np.float32]]) -> NDArray[np.float32]:
    with np.errstate(all="ignore"):
        return np.log2(x)


def shrink(photo: Image.Image, factor: int = 2) -> Image.Image:
    return photo.reduce(factor)


def totals(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"name": rows["name"], "total": rows["price"] * 2})


def by_day(rows: pd.DataFrame) -> dict:
    rows["day"] = pd.to_datetime(rows["day"])
    days = rows.groupby("day")
    return {"sums": days.sum(), "sizes": days.size(), "days": rows["day"]}


def widths(photos: list[Image.Image]) -> list[int]:
    return [each.width for each in photos]


async def tenant(data: bytes, request: Request) -> str:
    return f"{request.headers['x-tenant']} {data.hex()}"


def count(up_to: int) -> Iterator[dict[str, int]]:
    for n in range(up_to):
        yield {"n": n}


async def spell(word: str) -> AsyncIterator[str]:
    for letter in word:
        yield letter


class Repeat:
    def __init__(self):
        self.sizes, self.may_run = [], threading.Event()
        self.may_run.set()

    @batched(max_batch_size=8)
    def predict(self, texts: list[str], times: int = 2) -> list[str]:
        self.sizes.append(len(texts))
        assert self.may_run.wait(60)
        if "poison" in texts:
            raise InvalidRequest("no poison")
        return [text * times for text in texts if text != "lost"]


@batched
async def weigh(rows: pd.DataFrame, by: list[float]) -> np.ndarray:
    return rows["x"].to_numpy() * by


DAY = "2026-01-02T00:00:00"
REPEAT = Repeat()
FUNCTIONS = (
    words,
    echo,
    bill,
    first,
    power,
    logs,
    shrink,
    totals,
    by_day,
    widths,
    tenant,
    count,
    spell,
    weigh,
)


@pytest.fixture(scope="module")
def server():
    models = {each.__name__: each for each in FUNCTIONS} | {"repeat": REPEAT}
    with Server(models, http_port=0, grpc_port=0, metrics_port=0) as running:
        yield Client(running.http_port, running.grpc_port, running.metrics_port)


def call(server, model, body, kind="application/x-www-form-urlencoded", **headers):
    """curl's default type, unless another is given."""
    return server.request("POST", f"/predictions/{model}", body, {"Content-Type": kind, **headers})


def texts(*values):
    return np.array([each.encode() for each in values], object)


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("words", {"text": "a bb C d"}, words("a bb C d")),
        ("words", {"text": "a b c d", "top_k": None}, words("a b c d", None)),
        ("words", {"text": '{"a": 1}', "case": "upper"}, words('{"a": 1}', case="upper")),
        ("words", "text=a+bb&top_k=1", words("a bb", 1)),
        ("words?top_k=1&case=upper", "né bb".encode(), words("né bb", 1, "upper")),
        ("echo", "", [[], [], [], 0]),
        ("echo", {"texts": "one"}, [[], [], ["one"], 0]),
        ("first", {"price": 2}, 2),
        ("power", "70", 2**70),
        ("first", {"line": {"price": 2}}, 2),
        ("logs", [[0, 8], [-1, 2]], [["-Infinity", 3], [None, 1]]),
        ("logs", {"x": [2, 4]}, [[1, 2]]),
        (
            "by_day",
            [{"day": "2026-01-02", "x": 1}, {"day": "2026-01-02", "x": 2}, {"x": 4}],
            {"sums": [{"day": DAY, "x": 3}], "sizes": {DAY: 2}, "days": [DAY, DAY, None]},
        ),
        ("repeat", ["a", "b"], ["aa", "bb"]),
        ("repeat", [], []),
        ("repeat", {"texts": ["a"], "times": 3}, ["aaa"]),
        ("repeat?times=1", [{"texts": "a"}, {"texts": "b"}], ["a", "b"]),
        ("repeat", "times=3&texts=a&texts=b", ["aaa", "bbb"]),
        ("repeat", list("abcdefghijklmnopq"), [each * 2 for each in "abcdefghijklmnopq"]),
        ("weigh", {"rows": [{"x": 1}, {"x": 2}], "by": [0.5, 2]}, [0.5, 4]),
    ],
)
def test_the_reply_is_the_result(server, model, body, expected):
    reply = call(server, model, body)
    assert (reply.status, reply.json) == (200, expected)


def test_any_json_value_arrives_unchanged(server):
    rng = random.Random(0)

    def some(make):
        return [make() for _ in range(rng.randrange(4))]

    def text():
        return rng.choice(["", "NaN", "12", "[1]", '"x"', "é\0\n", "null"])

    def value():
        leaves = [None, True, 1, -(2**63), 1.5, text()]
        return rng.choice([lambda: rng.choice(leaves)] * 3 + [lambda: some(value), record])()

    def record():
        return {key: value() for key in some(text)}

    for _ in range(150):
        sent = {
            "numbers": some(lambda: rng.choice([None, 2**62 + 1, -3])),
            "rows": some(lambda: some(rng.random)),
            "texts": rng.choice([None, some(text)]),
            "anything": value(),
        }
        assert json.dumps(call(server, "echo", sent).json) == json.dumps(echo(**sent))


@pytest.mark.parametrize(
    ("model", "body", "fault"),
    [
        ("words", {"txt": "a"}, 'input "txt": no such input; did you mean "text"'),
        ("words", {"top_k": 1}, 'input "text": it is missing'),
        ("words", {"text": 5}, 'input "text": .* valid string'),
        ("words", {"text": ["a", "b"]}, 'input "text": .* valid string'),
        ("words", {"text": "a", "top_k": 1.5}, 'input "top_k": .* fractional'),
        ("words", {"text": "a", "top_k": 0}, 'input "top_k": .* equal to 1'),
        ("words", {"text": "a", "case": "x"}, "'lower' or 'upper'"),
        ("words?top_k=1", {"text": "a", "top_k": 2}, '"top_k" is given twice'),
        ("words?top_k=many", "a", 'input "top_k": it takes INT64'),
        ("words", '{"text": "a"', "not valid JSON"),
        ("echo", {"rows": [[1], [None]]}, 'input "rows.1.0"'),
        ("first", {"price": 1, "cuont": 2}, 'input "line.cuont"'),
        ("logs", [[1, 2, 3]], r"shape \[-1, 2\]"),
        ("logs", [["a", "b"]], "takes numbers"),
        ("shrink", {"photo": 5}, 'input "photo"'),
        ("shrink", b"GIF89a", "not a readable image"),
        ("repeat", ["a"] * 20 + [5], 'input "texts.20"'),
        ("repeat", {"texts": None}, 'input "texts"'),
        ("repeat", {"texts": ["a"], "times": "x"}, 'parameter "times" must be a whole number'),
        ("weigh", {"rows": [{"x": 1}], "by": [1, 2]}, 'input "by": it has 2 rows'),
    ],
)
def test_a_bad_argument_is_named(server, model, body, fault):
    reply = call(server, model, body)
    assert reply.status == 400 and re.search(fault, reply.error), reply.body


def test_a_result_that_breaks_its_hint_is_a_failure(server):
    reply = call(server, "first", {"price": 2.5})
    assert (reply.status, "does not fit its return hint" in reply.error) == (500, True)
    reply = call(server, "repeat", ["a", "lost"])
    assert (reply.status, "a row for each row" in reply.error) == (500, True)


def test_a_record_is_json_and_also_a_tensor_for_each_field(server):
    order = {"lines": [{"price": 1.5, "count": 2}, {"price": 4}]}
    expected = {"total": 7, "note": None, "prices": [3, 4], "by_count": {"2": 1.5, "1": 4}}
    assert call(server, "bill", order).json == expected
    outputs = server.infer("bill", {"order": texts(json.dumps(order))})
    assert {name: each.tolist() for name, each in outputs.items()} == {
        "total": [7],
        "prices": [3, 4],
        "by_count": [b'{"2":1.5,"1":4.0}'],
    }
    assert call(server, "bill?outputs=total", order).json == {"total": [7]}


@pytest.mark.parametrize("over", ["grpc", "http"])
def test_tritonclient_calls_a_function(server, over):
    for more in ({"parameters": {"top_k": 1}}, {}):
        top_k = {} if more else {"top_k": np.array([1])}
        (text,) = server.infer("words", {"text": texts("a b")} | top_k, (), over, **more)["output"]
        assert json.loads(text) == words("a b", 1)
    x = np.array([[2, 4]], np.float32)
    (output,) = server.infer("logs", {"x": x}, over=over).values()
    assert (output.dtype, output.tolist()) == (np.float32, [[1, 2]])
    reply = server.infer("repeat", {"texts": texts("a", "b")}, (), over, parameters={"times": 3})
    assert reply["output"].tolist() == [b"aaa", b"bbb"]


def test_v1_and_generate_hold_no_json_inside_strings(server):
    def v1(model, **body):
        return server.request("POST", f"/v1/models/{model}:predict", body)

    assert v1("words", instances=[{"text": "ab"}]).json == {"predictions": [{"ab": 1}]}
    assert v1("words", inputs={"text": "ab"}).json == {"predictions": {"ab": 1}}
    assert v1("repeat", instances=["a", "b"]).json == {"predictions": ["aa", "bb"]}
    assert "one item at a time" in v1("words", instances=["a", "b"]).error
    reply = server.request("POST", "/v2/models/words/generate", {"text": "ab", "id": "7"}).json
    assert (reply["output"], reply["id"]) == ({"ab": 1}, "7")


def test_generators_stream(server):
    def stream(model, body):
        events = server.request("POST", f"/v2/models/{model}/generate_stream", body).body
        return [json.loads(each)["output"] for each in re.findall(rb"data: (.*)", events)]

    assert stream("count", {"up_to": 20}) == list(count(20))
    assert stream("spell", {"word": "né"}) == ["n", "é"]


def test_a_photo_arrives_upright_however_it_is_sent(server):
    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone that was held upright saves it
    Image.new("RGB", (8, 4)).save(file := io.BytesIO(), "JPEG", exif=exif)
    photo, url = file.getvalue(), f"http://{server.http}/predictions/shrink"
    for reply in (
        call(server, "shrink?factor=4", photo).json,
        call(
            server, "shrink", {"photo": {"b64": base64.b64encode(photo).decode()}, "factor": 4}
        ).json,
        httpx.post(url, files={"photo": photo}, data={"factor": 4}, trust_env=False).json(),
    ):
        assert Image.open(io.BytesIO(base64.b64decode(reply["b64"]))).size == (1, 2)


def test_small_files_of_huge_images_are_refused(server, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)

    def send(width, count):
        Image.new("1", (width, 10)).save(file := io.BytesIO(), "PNG")
        return call(server, "widths", [{"b64": base64.b64encode(file.getvalue()).decode()}] * count)

    assert send(10, 6).json == [10] * 6
    assert "more than 600 pixels" in send(10, 7).error
    with pytest.warns(Image.DecompressionBombWarning):
        assert "more than 100 pixels" in send(11, 1).error
    assert "too many pixels" in send(30, 1).error


def test_bytes_and_the_request_reach_an_async_function(server):
    assert call(server, "tenant", b"{\xff", **{"X-Tenant": "acme"}).json == "acme 7bff"


def test_a_dataframe_comes_in_any_form_and_goes_as_records(server):
    frame = pd.DataFrame({"name": ["a", None], "price": [np.nan, 2.5]})
    expected = json.loads(totals(frame).to_json(orient="records"))
    forms = [frame.to_json(orient=each) for each in ("records", "columns", "split")]
    forms += [f'{{"rows": {forms[0]}}}', f'{{"dataframe_split": {forms[2]}}}']
    for body in (*forms, frame.to_csv(index=False), "Name list\nname;price\na;\n;2,5\n"):
        assert call(server, "totals", body).json == expected, body
    assert call(server, "totals", {"name": "a", "price": 1}).json == [{"name": "a", "total": 2}]
    reply = call(server, "totals", forms[0], Accept="text/csv")
    assert reply.body == b"name,total\r\na,\r\n,5.0\r\n"


def test_callers_share_a_batch_but_not_their_faults_or_parameters(server):
    bodies = [{"texts": [f"{n}"] * (n % 2 + 1), "times": 1 + n // 4} for n in range(8)]
    bad = [{"texts": ["poison"], "times": 1}, {"texts": [5], "times": 1}]
    REPEAT.may_run.clear()
    REPEAT.sizes.clear()
    with ThreadPoolExecutor(11) as callers:
        callers.submit(call, server, "repeat", ["first"])
        wait_for(lambda: REPEAT.sizes)
        replies = callers.map(lambda body: call(server, "repeat", body), bodies + bad)
        wait_for(lambda: server.metric("kserve_v2_queue_depth", model="repeat") == 10)
        REPEAT.may_run.set()
        *good, poisoned, mistyped = replies
    assert [each.json for each in good] == [Repeat().predict(**body) for body in bodies]
    assert (poisoned.error, mistyped.status) == ("no poison", 400)
    assert max(REPEAT.sizes) == 7


def test_the_metadata_and_openapi_say_what_a_form_needs(server):
    def schemas(model):
        inputs = server.get(f"/v2/models/{model}").json["inputs"]
        return {each["name"]: each["parameters"]["schema"] for each in inputs}

    case = {"default": "lower", "enum": ["lower", "upper"], "type": "string", "x-kind": "text"}
    assert schemas("words")["case"] == case
    kinds = [next(iter(schemas(each).values()))["x-kind"] for each in ("shrink", "bill", "totals")]
    assert kinds == ["image", "json", "table"]
    repeat = server.get("/v2/models/repeat").json
    assert repeat["parameters"] == {"times": {"type": "integer", "default": 2}}
    (x,) = server.get("/v2/models/logs").json["inputs"]
    assert (x["datatype"], x["shape"]) == ("FP32", [-1, 2])

    operation = server.get("/openapi.json").json["paths"]["/predictions/bill"]["post"]
    takes, gives = (
        jsonschema.Draft202012Validator(each["content"]["application/json"]["schema"])
        for each in (operation["requestBody"], operation["responses"]["200"])
    )
    body = {"order": {"lines": [{"price": 1}]}}
    assert takes.is_valid(body) and not takes.is_valid({"order": {"lines": [{}]}})
    assert gives.is_valid(call(server, "bill", body).json) and not gives.is_valid({})


@dataclass
class Framed:
    photo: Image.Image


def module_hint(photo: Image): ...
def path_hint(file: Path): ...
def unknown_hint(lock: threading.Event): ...
def nested_hint(framed: Framed): ...
def any_number(*values: int): ...
@batched
def no_rows(text: str): ...


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (module_hint, "PIL.Image is a module"),
        (path_hint, "use bytes"),
        (unknown_hint, "cannot hold the type Event"),
        (nested_hint, "a parameter of its own"),
        (any_number, "only named parameters"),
        (no_rows, "takes a list"),
    ],
)
def test_a_hint_that_cannot_be_served_stops_the_load(function, fault):
    with (
        pytest.raises(LoadError, match=fault),
        Server({"m": function}, http_port=0, grpc_port=None),
    ):
        pass


def test_a_class_in_a_file_gets_its_options_and_the_printed_call_works(tmp_path):
    (tmp_path / "model.toml").write_text("[options]\nfactor = 3")
    (tmp_path / "model.py").write_text(
        "from __future__ import annotations\n"
        "from typing import Literal\n"
        "class Scale:\n"
        "    def __init__(self, factor: int):\n"
        "        self.factor = factor\n"
        "    def predict(self, x: list[int], unit: Literal['m', 'km']) -> list[str]:\n"
        "        return [f'{each * self.factor} {unit}' for each in x]\n"
    )
    with serve(tmp_path, "--name=scale") as running:
        (command,) = re.findall("^  (curl .*)", running.log, re.M)
        assert subprocess.check_output(f"{command} -s", shell=True) == b'["3 m"]'
        inputs = tensor("x", "INT32", [1, 2]), tensor("unit", "BYTES", ["km"])
        assert running.post("scale", *inputs).data == {"output": ["3 km", "6 km"]}
