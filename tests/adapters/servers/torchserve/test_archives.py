import shutil
import stat
import zipfile
from pathlib import Path

import pytest

from adapters.servers.torchserve.archives import VERSION_HANDLER, archive
from harness import run, serve, wait_for, write_model

FOLDER = """
import time

def handle(data, context):
    if data and data[0]["body"] == b"hang":
        time.sleep(600)
    return [context.system_properties["model_dir"]]
"""


def test_the_unpacked_folder_goes_with_its_worker_however_that_ends(tmp_path):
    file = archive(tmp_path / "store", "where", FOLDER, config="responseTimeout: 2")
    (temporary := tmp_path / "temporary").mkdir()
    with serve(file, env={"TMPDIR": str(temporary)}) as server:
        first = Path(server.request("POST", "/predictions/where").body.decode())
        assert (first.parent, (first / "serve.py").exists()) == (temporary, True)
        assert server.request("POST", "/predictions/where", b"hang").status == 504
        second = Path(server.request("POST", "/predictions/where").body.decode())
        wait_for(lambda: not first.exists(), "the killed worker's folder to go")
        assert second.exists()
    assert list(temporary.iterdir()) == []
    assert list(file.parent.iterdir()) == [file]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    root = tmp_path_factory.mktemp("checked")
    store = root / "store"
    (root / "temporary").mkdir()
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    for name, member, content in [
        ("climbs", "../../escaped", b"x"),
        ("absolute", str(root / "escaped"), b"x"),
        ("links", link, str(root)),
        ("bomb", "zeros", bytes(80 << 20)),
    ]:
        with zipfile.ZipFile(archive(store, name, VERSION_HANDLER), "a") as file:
            file.writestr(member, content, zipfile.ZIP_DEFLATED)
    (store / "garbage.mar").write_text("no zip")
    needs = {"requirements.txt": "absent_package"}
    archive(store, "needs", "import absent_package", "-r", "requirements.txt", files=needs)
    sound = archive(store, "sound", VERSION_HANDLER, "-r", "requirements.txt", files=needs)
    archive(store, "stateful", VERSION_HANDLER, config="sequenceBatching: true")
    archive(store, "empty", "")
    ours = write_model(store / "ours", "class Ours(Model):\n def predict(self, i, c): return i")
    (ours / "handler.py").write_text("def handle(data, context): ...\nraise SystemExit")
    shutil.copy(sound, store / ".hidden.mar")
    result = run("check", store, env={"TMPDIR": str(root / "temporary")})
    return root, result


@pytest.mark.parametrize(
    "words",
    [
        "climbs.mar: '../../escaped' lies outside",
        "absolute.mar: '/",
        "links.mar: 'link' is a link",
        "bomb.mar would unpack to",
        "garbage.mar is not a sound archive",
        "needs the module 'absent_package'",
        "'requirements.txt' is not installed for you",
        "sequenceBatching is not supported",
        "must define handle(data, context)",
    ],
)
def test_check_names_each_fault(checked, words):
    _, result = checked
    assert result.returncode == 1
    assert words in result.stdout


def test_other_models_are_not_hurt(checked):
    assert "2 served, 8 cannot run" in checked[1].stdout


def test_a_refused_archive_leaves_nothing(checked):
    root, _ = checked
    assert sorted(each.name for each in root.iterdir()) == ["store", "temporary"]
    assert list((root / "temporary").iterdir()) == []
