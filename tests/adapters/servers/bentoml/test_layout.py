import pytest

from harness import run
from kserve_v2 import LoadError
from kserve_v2_adapters.servers.bentoml.layout import BentoLayout


def service(name, *apis, base="", more=""):
    methods = "".join(f"    @bentoml.api\n    def {api}(self): ...\n" for api in apis)
    return f"import bentoml\n@bentoml.service\nclass {name}({base}):\n    {more or ...}\n{methods}"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


TWO = service("A", "a") + service("B", "b", "c")
ALIASED = """
import bentoml as b
batched = b.api(batchable=True)
class Plain:
    @batched
    def x(self, rows: list[int]): ...
    @b.task()
    def y(self): ...
svc = b.service(name="plain")(Plain)
"""


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"service.py": service("A", "a") + "raise SystemExit"}, ["m"]),
        ({"service.py": ALIASED}, ["m.x", "m.y"]),
        (
            {
                "service.py": TWO
                + service("C", "d", more="a = bentoml.depends(A); b = bentoml.depends(on=B)")
            },
            ["m"],
        ),
        ({"service.py": TWO, "bentofile.yaml": "service: service.py:B"}, ["m.b", "m.c"]),
        ({"app.py": TWO, "pyproject.toml": '[tool.bentoml.build]\nservice = "app:A"'}, ["m"]),
        (
            {
                "service.py": "import bentoml\nfrom lib import Child",
                "lib/__init__.py": "from .child import *",
                "lib/child.py": "from . import two\n" + service("Child", "d", base="two.A.inner"),
                "lib/two.py": TWO,
            },
            ["m.a", "m.d"],
        ),
    ],
)
def test_the_entry_and_its_apis_are_found_by_reading(tmp_path, files, names):
    assert [each.name for each in BentoLayout().read(write(tmp_path, files), "m", None)] == names


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"service.py": TWO}, 'has the services "A", "B"'),
        ({"service.py": service("A")}, "shows no API"),
        ({"service.py": "import bentoml\nsvc = bentoml.Service('old')"}, "runners"),
        ({"service.py": "import bentoml\nclass"}, "line 2: SyntaxError"),
        ({"bentofile.yaml": "service: gone:A"}, '"gone:A" is not in'),
        ({"bentofile.yaml": "- service"}, "not a YAML table"),
    ],
)
def test_what_reading_cannot_tell_is_refused(tmp_path, files, words):
    with pytest.raises(LoadError, match=words):
        BentoLayout().read(write(tmp_path, files), "m", None)


def test_another_service_file_is_left_alone(tmp_path):
    assert BentoLayout().read(write(tmp_path, {"service.py": "import os"}), "m", None) is None


def test_an_api_that_only_running_shows_fails_the_load(tmp_path):
    source = service("A", "a", more="locals()['hidden'] = bentoml.api(lambda self: 1)")
    result = run("check", write(tmp_path, {"service.py": source}))
    assert (result.returncode, 'has the APIs "hidden"' in result.stdout) == (1, True)
