"""The eviction policy, and the container's limit."""

import random

from kserve_v2.engine.repository.eviction import Resident, to_free, unused_since
from kserve_v2.system.memory import usable_memory


def test_the_oldest_that_may_go_make_room_and_no_more_of_them():
    draw = random.Random(7)
    for _ in range(500):
        residents = [
            Resident(f"m{n}", draw.choice([0, 1, 5, 40]), draw.random(), draw.random() < 0.3)
            for n in range(draw.randrange(8))
        ]
        wanted = draw.randrange(-5, 90)
        free = sorted((r for r in residents if r.size and not r.must_stay), key=lambda r: r[2])
        names = to_free(residents, wanted)
        if sum(each.size for each in free) < wanted:
            assert names is None
            continue
        assert names == [each.name for each in free[: len(names)]]
        sizes = [each.size for each in free[: len(names)]]
        assert sum(sizes) >= wanted
        assert not sizes or sum(sizes[:-1]) < wanted


def test_only_what_is_old_and_may_go_is_idle():
    residents = [("old", 0, 1, False), ("pinned", 9, 1, True), ("recent", 9, 6, False)]
    assert unused_since(map(Resident._make, residents), 5) == ["old"]


def test_the_tightest_limit_above_the_process_counts(tmp_path):
    own = tmp_path / "own"
    own.write_text("0::/pod/container\n")
    (tmp_path / "pod/container").mkdir(parents=True)
    (tmp_path / "pod/container/memory.max").write_text("max\n")
    assert usable_memory(tmp_path, own) > 1 << 28
    (tmp_path / "pod/memory.max").write_text("3000\n")
    assert usable_memory(tmp_path, own) == 3000
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.limit_in_bytes").write_text("2000\n")
    assert usable_memory(tmp_path, own) == 2000
