"""The C protocol test, under ThreadSanitizer, under AddressSanitizer and UBSan, and for AArch64."""

import os
from pathlib import Path

import pytest

from verification.commands import ROOT, run, succeed, without_random_addresses

PROTOCOL = Path(__file__).with_name("protocol")
CORE = ROOT / "shm_replay/_core"
ROUNDS = int(os.environ.get("VERIFY_ROUNDS", 10))
FLAGS = ["-std=gnu11", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-DSHM_REPLAY_FAULTS", "-pthread"]
LINKING = ["-Wl,--wrap=fault_point,--wrap=is_present", "-lm"]
# It does not model fences. The core's only order the racy copies.
THREADS = ["-O1", "-fsanitize=thread", "-Wno-tsan"]
TSAN_OPTIONS = f"halt_on_error=1 history_size=4 suppress_equal_addresses=0 suppressions='{PROTOCOL}/racy_copies.txt'"


class Build:
    """The test, with all of the core that is plain C."""

    def __init__(self, folder, flags, compiler="gcc"):
        self._folder, self._command = folder, [compiler, *FLAGS, *flags, f"-I{CORE}"]
        sources = [source for source in [*CORE.rglob("*.c"), *PROTOCOL.glob("*.c")] if source.parent.name != "bind"]
        assert len({source.stem for source in sources}) == len(sources)
        succeed(*self._command, "-c", *sources, cwd=folder)

    def link(self, output, replacements=()):
        replaced = {source.stem for source in replacements}
        objects = [path for path in self._folder.glob("*.o") if path.stem not in replaced]
        succeed(*self._command, f"-iquote{output.parent}", *replacements, *objects, "-o", output, *LINKING)
        return output


@pytest.fixture(scope="module")
def for_threads(tmp_path_factory):
    return Build(tmp_path_factory.mktemp("threads"), THREADS)


def test_no_race_but_the_verified_copies(for_threads, tmp_path):
    program = for_threads.link(tmp_path / "protocol")
    print(succeed(*without_random_addresses(), program, ROUNDS, TSAN_OPTIONS=TSAN_OPTIONS))


def test_no_wild_access_or_undefined_behaviour(tmp_path):
    build = Build(tmp_path, ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
    # A thread that plays dead frees nothing.
    succeed(*without_random_addresses(), build.link(tmp_path / "protocol"), ROUNDS, ASAN_OPTIONS="detect_leaks=0")


def test_aarch64_build_runs(tmp_path):
    """qemu keeps the host's memory ordering, so on x86-64 this checks the build and not weak ordering."""
    build = Build(tmp_path, ["-O3", "-static"], "aarch64-linux-gnu-gcc")
    print(succeed("qemu-aarch64", build.link(tmp_path / "protocol"), ROUNDS))


# The file, the right text and the wrong one, the scenario that finds it, and what it then says.
FAULTS = {
    "unordered unlock": (
        "index/lock.c",
        "atomic_store(&control->lock_owner, 0)",
        "STORE(control->lock_owner, 0, relaxed)",
        "flat",
        "data race",
    ),
    "unordered publish": (
        "ring/slot.h",
        "STORE(row->stamp, id, release)",
        "STORE(row->stamp, id, relaxed)",
        "flat",
        "data race",
    ),
    "unordered tasks": (
        "os/crew.c",
        "atomic_fetch_sub(&crew->unfinished, 1)",
        "atomic_fetch_sub_explicit(&crew->unfinished, 1, memory_order_relaxed)",
        "crews",
        "data race",
    ),
    "joined episodes": ("ring/stream.c", "(link & (LAST | CUT)) | flags", "flags", "episodes", "batches.c"),
    "stale sums": ("index/index.c", "if (fold.count) refresh_changed(&fold);", "", "flat", "== sum"),
    "marks lost between pieces": (
        "index/dirty.c",
        "if (left) atomic_fetch_or",
        "if (0) atomic_fetch_or",
        "flat, with two levels of dirty bits",
        "== mass",
    ),
    "a sweep given up": (
        "recover/reap.c",
        "if (first_to_search(heir) == UINT64_MAX)",
        "if (1)",
        "episodes",
        "!(link & OPEN)",
    ),
    "early rows stay hidden": (
        "read/sieve.c",
        "set_stretch(sieve, rows->first, rows->tip, true);",
        "",
        "taking steps",
        "is_drawable_but_hidden",
    ),
    "a slow writer's row stays hidden": (
        "read/sieve.c",
        "tickets_settled(ring)",
        "LOAD(ring->control->head, acquire)",
        "taking steps",
        "is_drawable_but_hidden",
    ),
    "steps left of an undone draw": (
        "read/draw.c",
        "filled = draw->filling.steps = 0",
        "filled = 0",
        "episodes",
        "all_steps",
    ),
    "a hit wipes the mark": (
        "read/draw.c",
        "seen, seen + 1)",
        "seen, (seen + 1) & ~TAKEN)",
        "taking",
        "went_to_two_learners",
    ),
    "half a take": ("read/take.c", "? is_marked :", "? false && is_marked :", "taking rows", "is_all_or_none"),
    "a slow writer's row is skipped": (
        "read/take.c",
        "consumer)) return may_come;",
        "consumer)) return false;",
        "taking",
        "is_skipped",
    ),
    "nobody hears of a return": (
        "read/take.c",
        "control->returns, 1)",
        "control->returns, 0)",
        "giving episodes back",
        "left_behind",
    ),
    "a row outlives its bytes": (
        "write/budget.c",
        "if (!is_id(id) || last_id_in(stamp) != id) continue;",
        "if (id % 8 == 0 || last_id_in(stamp) != id) continue;",
        "flat, compressed",
        "check failed",
    ),
    "two writers share chunks": (
        "write/budget.c",
        "if (after > from &&",
        "if (0 && after > from &&",
        "flat, compressed",
        "data race",
    ),
    "a consumer is forgotten": (
        "ring/marks.h",
        "int consumer = 1; consumer < ring->consumer_count",
        "int consumer = 2; consumer < ring->consumer_count",
        "consumers of rows",
        "check failed",
    ),
    "a hold is not published": (
        "read/take.c",
        "if (handle->acknowledges) STORE(",
        "if (0) STORE(",
        "consumers of rows",
        "takers.c",
    ),
    "a dead remover's step stays counted": (
        "write/remove.c",
        "if (counts) STORE(control->removing, id, release);",
        "",
        "removing rows",
        "steps == claimed",
    ),
    "a row that comes to pass stays hidden": (
        "read/sieve.c",
        "{ set_shown(sieve, slot, true); }",
        "{ (void)sieve, (void)slot; }",
        "taking rows",
        "is_drawable_but_hidden",
    ),
    "a window loses its later steps": (
        "write/room.c",
        "if (!holds(row = row_of(ring, id), id)) break;",
        "break;",
        "taking steps",
        "was_lost_untaken",
    ),
    "an episode loses its later steps": (
        "write/room.c",
        "holds(row = row_of(ring, first), first) &&",
        "holds(row, first) &&",
        "taking episodes",
        "was_lost_untaken",
    ),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_found(for_threads, tmp_path, fault):
    """Neither the suppressions nor the test's own synchronisation hide one. One try in a few finds it."""
    file, right, wrong, scenario, finding = fault
    text = (CORE / file).read_text()
    assert text.count(right) == 1, f"{file} has changed: plant this fault anew"
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(text.replace(right, wrong))
    writing = [CORE / "write" / name for name in ("write.c", "room.c", "budget.c")]
    program = for_threads.link(tmp_path / "protocol", [tmp_path / file] if file.endswith(".c") else writing)
    for seed in range(100):
        report = run(*without_random_addresses(), program, 5, seed, scenario, TSAN_OPTIONS=TSAN_OPTIONS).stdout
        if finding in report:
            break
    print("tries:", seed + 1)
    assert finding in report, report
