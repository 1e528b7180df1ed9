"""`--install-requirements`, with the real uv and the real scikit-learn 1.5.2."""

import asyncio
import fcntl
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import sklearn

from harness import ROOT, run, serve, tensor, wait_for, write_model
from kserve_v2.api.source import Requirements
from kserve_v2.engine.supervision.environment_cache import is_complete, make_once
from kserve_v2.engine.supervision.installer import digest

GUIDE = (ROOT / "docs/guides/environments.md").read_text()
ROWS = [[0.5, 1.0], [-1.0, 2.0], [2.0, -0.5]]
# Saves two models, and prints their own library's answers. Today's library cannot read the first.
TRAIN = f"""
import json, sys, joblib, numpy as np
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

x = np.random.default_rng(0).normal(size=(60, 2))
models = GradientBoostingClassifier(n_estimators=5), LogisticRegression()
answers = []
for folder, last in zip(sys.argv[1:], models):
    model = make_pipeline(SimpleImputer(), last).fit(x, x.sum(axis=1) > 0)
    joblib.dump(model, folder + "/model.joblib", compress=3)
    answers.append(model.predict_proba({ROWS}).ravel().tolist())
print(json.dumps(answers))
"""
GREETS = """
import greeting

class Greets(Model):
    def predict(self, inputs, context):
        return {"word": [greeting.WORD], "home": [greeting.__file__]}
"""


def write_wheel(folder, word):
    with zipfile.ZipFile(folder / "greeting-1-py3-none-any.whl", "w") as wheel:
        for name, text in {
            "greeting.py": f"WORD = {word!r}",
            "greeting-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
            "greeting-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "greeting-1.dist-info/RECORD": "",
        }.items():
            wheel.writestr(zipfile.ZipInfo(name), text)


def built(cache):
    return sorted(each for each in cache.iterdir() if each.is_dir())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def answers(root):
    """`check` fills the cache for a file that only names 1.5.2, and that Python saves real ones."""
    for name in ("old-trees", "old-linear", "new-trees"):
        (root / name).mkdir()
    (root / "old-trees/model.joblib").write_bytes(pickle.dumps({"_sklearn_version": "1.5.2"}))
    checked = run("check", root, "--install-requirements", "--environments-dir", root / ".cache")
    assert "holds a dict" in checked.stdout
    (environment,) = built(root / ".cache")

    def train(python, *names):
        printed = subprocess.check_output([python, "-c", TRAIN, *names], cwd=root)
        return dict(zip(names, json.loads(printed), strict=True))

    old = train(environment / "bin/python", "old-trees", "old-linear")
    return old | train(sys.executable, "new-trees")


@pytest.fixture(scope="module")
def server(root, answers):
    for name, text in {
        "a": "six\n./greeting-1-py3-none-any.whl",
        "typo": "numpy==1.0.none",
    }.items():
        (write_model(root / name, GREETS) / "requirements.txt").write_text(text)
    (write_model(root / "b", GREETS) / "requirements.txt").write_text(
        "# the same\r\n./greeting-1-py3-none-any.whl\r\n\r\nSix  # too", encoding="utf-16"
    )
    (write_model(root / "clash", GREETS) / "requirements.txt").write_text("numpy<1.20")
    for name in "ab":
        write_wheel(root / name, "hello")
    (root / "script").mkdir()
    (root / "script/model.py").write_text(GUIDE.split("```python\n")[1].split("```")[0])
    flags = "--install-requirements", "--exit-on-error=false", "--environments-dir", root / ".cache"
    with serve(root, *flags) as running:
        yield running


def test_two_versions_of_scikit_learn_answer_side_by_side(server, answers):
    assert sklearn.__version__ != "1.5.2"
    for name, own in answers.items():
        reply = server.post(name, tensor("x", "FP64", ROWS), outputs=[{"name": "predict_proba"}])
        assert np.array_equal(reply.data["predict_proba"], own)
    assert "InconsistentVersionWarning" not in server.log
    assert 'an environment for model "old-' not in server.log  # `check` had filled the cache.


def test_equal_requirements_share_an_environment(server):
    assert server.post("a").data == server.post("b").data
    assert server.post("a").data["word"] == ["hello"]


def test_the_guides_script_gets_its_packages(server):
    assert server.post("script", tensor("text", "BYTES", ["Crème brûlée"])).data == {
        "slug": ["creme-brulee"]
    }


def test_a_failed_build_gives_the_reason_and_leaves_nothing(server, root):
    assert "numpy==1.0.none" in server.log
    assert "numpy<1.20" in server.log and "unsatisfiable" in server.log
    assert [is_complete(each) for each in built(root / ".cache")] == [True] * 3


def test_without_the_flag_nothing_is_installed_and_errors_name_it(server, root, tmp_path):
    for name in ("old-trees", "old-linear", "a"):
        (tmp_path / name).symlink_to(root / name)
    checked = run("check", tmp_path, "--environments-dir", tmp_path / ".cache")
    *verdicts, _ = re.split(
        r"\n(?=\S)", checked.stdout[checked.stdout.index("cannot run") :].strip()
    )
    assert ["--install-requirements" in each for each in verdicts] == [True] * 3
    assert checked.stdout.count("scikit-learn 1.5.2") == 2
    assert checked.returncode == 1 and not (tmp_path / ".cache").exists()


def test_a_file_that_the_requirements_name_is_part_of_them(tmp_path):
    (tmp_path / "more.txt").write_text("./greeting-1-py3-none-any.whl")
    digests = []
    for word in ("one", "two", "one"):
        write_wheel(tmp_path, word)
        digests.append(digest(Requirements(("-r more.txt",), tmp_path, "")))
    assert digests[0] == digests[2] != digests[1]


def test_an_interrupted_build_ends_its_installer_and_leaves_nothing(tmp_path):
    target, pid = tmp_path / "environment", tmp_path / "pid"
    (target / "left-by-a-killed-server").mkdir(parents=True)

    async def make(run):
        target.mkdir()
        await run(["sh", "-c", f"echo $$ > {pid}; exec sleep 170"], variables=os.environ)

    async def main():
        making = asyncio.create_task(make_once(target, make))
        await asyncio.to_thread(wait_for, lambda: pid.exists() and pid.read_text())
        with target.with_suffix(".lock").open() as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        making.cancel()
        await asyncio.wait([making])

    asyncio.run(main())
    assert not target.exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)
