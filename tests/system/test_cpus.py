import os

import pytest

from harness import serve, write_model
from kserve_v2.system.cpus import THREAD_VARIABLES, usable_cpus

CORES = len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("own", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "max 100000"}, CORES),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("3:cpu,cpuacct:/gone", {"cpu/cpu.cfs_quota_us": "1\n", "cpu/cpu.cfs_period_us": "1"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, CORES),
    ],
)
def test_the_tightest_quota_counts(tmp_path, own, files, cpus):
    for name, text in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path, tmp_path / "own") == cpus


@pytest.mark.parametrize("chosen", ["", "3"])
def test_instances_share_the_cores_unless_the_user_has_chosen(tmp_path, chosen):
    source = """
        import os

        class Threads(Model):
            instances = %d

            def predict(self, inputs, context):
                return {"n": [int(os.environ["MKL_NUM_THREADS"])]}
    """
    write_model(tmp_path / "alone", source % 1)
    write_model(tmp_path / "by_class", source % 2)
    write_model(tmp_path / "by_file", source % 1, "instances = 2")
    env = dict.fromkeys(THREAD_VARIABLES, "") | {"OMP_NUM_THREADS": chosen}
    with serve(tmp_path, env=env) as server:
        counts = [server.post(name).data["n"][0] for name in ("alone", "by_class", "by_file")]
    half = max(usable_cpus() // 2, 1)
    assert counts == ([3, 3, 3] if chosen else [usable_cpus(), half, half])
