"""`/predictions`, with the bodies that people send."""

import subprocess

import pytest

from harness import serve, tool, write_model

ECHO = """
class Echo(Model):
    inputs = outputs = [%s]
    max_batch_size = 8

    def predict(self, inputs, context):
        return inputs
"""
SPECS = {
    "files": 'TensorSpec("file1", "BYTES", [-1]), TensorSpec("file2", "BYTES", [-1, 1])',
    "file": 'TensorSpec("image", "BYTES", [-1])',
    "matrix": 'TensorSpec("x", "FP64", [-1, 2])',
    "column": 'TensorSpec("x", "FP64", [-1])',
    "table": 'TensorSpec("city", "BYTES", [-1]), TensorSpec("unit_price", "FP64", [-1]), '
    'TensorSpec("count", "INT64", [-1])',
}
TABLE = {"city": ["Köln", "a,b"], "unit_price": [1234.5, 0.25], "count": [2000, 3]}
CLEAN = 'city,unit_price,count\nKöln,1234.5,2000\n"a,b",0.25,3\n'
BINARY = b"\xff\xd8\x00\r\n--x"


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    root = tmp_path_factory.mktemp("predictions")
    for name, specs in SPECS.items():
        write_model(root / name, ECHO % specs, 'isolation = "thread"')
    with serve(root) as server:
        yield server


def post(server, model, body, kind=None):
    body = body.encode() if isinstance(body, str) else body
    return server.request("POST", f"/predictions/{model}", body, kind and {"Content-Type": kind})


@pytest.mark.parametrize(
    ("model", "flags", "answer"),
    [
        ("files", "-F file1=@a -F file2=hi", '{"file1":[{"b64":"/9gADQotLXg="}],"file2":[["hi"]]}'),
        ("file", "-F data=one -F data=two", '{"image":["one","two"]}'),
        ("file/1", "-T a", '{"image":[{"b64":"/9gADQotLXg="}]}'),
        ("file", "--data-binary @a", '{"image":[{"b64":"/9gADQotLXg="}]}'),
        ("file", '-d {"image":"x"}', '{"image":["x"]}'),
        ("file", '-d {"a":1}', '{"image":["{\\"a\\":1}"]}'),
        ("matrix", "-F x=[1,2]", '{"x":[[1.0,2.0]]}'),
        ("matrix", "-d [[1,2],[3,4]]", '{"x":[[1.0,2.0],[3.0,4.0]]}'),
        ("matrix", "-F file=@m.csv", '{"x":[[1.0,2.0]]}'),
        (
            "table",
            "-d city=a+b&unit_price=1.5&count=2",
            '{"city":["a b"],"unit_price":[1.5],"count":[2]}',
        ),
    ],
)
def test_curl(easy, tmp_path, model, flags, answer):
    (tmp_path / "a").write_bytes(BINARY)
    (tmp_path / "m.csv").write_text("a,b\n1,2\n")
    command = [tool("curl"), "-sg", f"http://{easy.http}/predictions/{model}", *flags.split()]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout == answer


def test_json_is_an_object_or_records(easy):
    records = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]
    assert post(easy, "table", TABLE).json == post(easy, "table", records).json == TABLE
    assert post(easy, "table", records[0]).json == {key: each[:1] for key, each in TABLE.items()}


@pytest.mark.parametrize(
    "file",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        "city\tunit_price\tcount\r\nKöln\t1234.5\t2000\r\na,b\t0.25\t3".encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        "Count;Unit Price;CITY\n2.000;1.234,5;Köln\n3;0,25;a,b\n",
        "sep=|\ncity|unit_price|count\nKöln|1 234,50 €|2000,0\na,b|,25|3\n",
        'Prices, 2026,,\n,,\n,city,unit_price,count,note,\n0,Köln,"1,234.50","2,000"\n'
        '\n,,,\n1, "a,b", 2.5E-1 ,3,x,\n',
        CLEAN.replace('"a,b"', 'city,unit_price,count\n"a,b"') + "Total,1234.75,2003\n",
        'count,city,unit_price\n2000,Köln,1234.5\n3,"a,b",0.25\n\nSource: our shop\n',
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(easy, file):
    assert post(easy, "table", file, "text/csv").json == post(easy, "table", file).json == TABLE


@pytest.mark.parametrize("in_a_form", [False, True])
def test_a_declared_charset_wins_over_a_guess(easy, in_a_form):
    def send(encoding, charset):
        body, kind = CLEAN.encode(encoding), f"text/csv; charset={charset}"
        if in_a_form:
            head = 'Content-Disposition: form-data; name="f"; filename="f.csv"'
            body = f"--b\r\n{head}\r\nContent-Type: {kind}\r\n\r\n".encode() + body + b"\r\n--b--"
            kind = "multipart/form-data; boundary=b"
        return post(easy, "table", body, kind)

    assert send("cp850", "IBM850").json == send("utf-8", "UTF-8").json == TABLE
    assert send("utf-16", "utf-8").json == send("utf-8-sig", "latin-1").json == TABLE  # by the mark
    for charset in ("utf-8", "no-such-charset"):
        reply = send("cp1252", charset)
        assert (reply.status, f'not "{charset}" text' in reply.error) == (400, True)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("city", ["€", "½", "É", "°C"])
def test_a_short_file_keeps_its_letters(easy, encoding, city):
    file = f"city,unit_price,count\n{city},1,2".encode(encoding)
    assert post(easy, "table", file, "text/csv").json["city"] == [city]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_declared_utf_16_may_have_either_byte_order(easy, encoding):
    assert post(easy, "table", CLEAN.encode(encoding), "text/csv; charset=utf-16").json == TABLE


@pytest.mark.parametrize(
    ("model", "file", "values"),
    [
        ("column", "x\n1,5\n2,25\n", [1.5, 2.25]),
        ("column", "x\n1.234\nNA\n", [1.234, None]),
        ("column", "x;y\n(kg);\n(1,5);a\n2-;b\n-$3;c\n\uff14;d\0\n", [-1.5, -2, -3, 4]),
        ("column", "x;y\n1,234;a\n", [1.234]),
        ("matrix", "1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("matrix", "Sizes;\n\na;b\n1,5;2\n3;4,5\n", [[1.5, 2], [3, 4.5]]),
        ("matrix", "1,5;2\n3,5;4\n", [[1.5, 2], [3.5, 4]]),
    ],
)
def test_columns_and_matrices(easy, model, file, values):
    assert post(easy, model, file, "text/csv").json == {"x": values}


@pytest.mark.parametrize(
    ("model", "file", "text"),
    [
        (
            "table",
            'city,unit_price,count\na,"1,234",1',
            'line 2 of the CSV file, column "unit_price"',
        ),
        ("table", "city;unit_price;count\na;1.234;1", "ambiguous"),
        ("column", "x\n1,234\n", "ambiguous"),
        ("table", "city;unit_price;count\na;1.5;1\nb;1,5;1", "decimal mark"),
        ("table", "city,unit_price,count\na,1,5,2", "4 cells"),
        ("table", "city,price,count\na,1,2", 'no column "unit_price"'),
        ("table", "City,CITY,unit_price,count\na,b,1,2", "keep one"),
        ("table", "city,unit_price,count\na,12%,2", '"12%" is not a number'),
        ("table", "city,unit_price,count\na,1,2\nSource: us", "a row or a note"),
        ("table", 'city,unit_price,count\n"a,1,2\n', "quotation marks"),
        ("table", "city,unit_price,count\n", "no rows"),
        ("table", b"PK\x03\x04", "workbook"),
        ("matrix", "a,b,c\n1,2,3\n", "no row of 2 columns"),
        ("matrix", "0,1\n5,6\n", "header or data"),
    ],
)
def test_a_file_that_is_not_clear_is_refused_with_the_cause(easy, model, file, text):
    reply = post(easy, model, file, "text/csv")
    assert (reply.status, text in reply.error) == (400, True), reply.error


def test_other_mistakes_are_named(easy):
    assert "form fields" in post(easy, "files", BINARY, "image/jpeg").error
    assert "cut short" in post(easy, "file", "--x\r\n", "multipart/form-data; boundary=x").error
    assert '"picture"' in post(easy, "file", {"picture": "x"}, "application/json").error
    assert post(easy, "nobody", "x").status == 404
    assert easy.get("/ping").json == {"status": "Healthy"}
