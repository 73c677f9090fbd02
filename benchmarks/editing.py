"""Writing back, filters, `newest` and removal, each beside its plain twin: scripts/benchmark.sh editing"""

import argparse
import functools
import itertools
import time
from collections.abc import Iterator

import numpy as np

import shm_replay as sr
from benchmarks.checking import require
from benchmarks.timing import figure, machine, print_table, race

BATCH, SEQUENCES, LENGTH, LATENT = 256, 16, 64, 1024
ROW = {"obs": sr.Field("float32", 17), "action": sr.Field("float32", 6), "reward": sr.Field("float32")}
SHARES = {"half": 50, "1%": 1}


def writing_back(steps: int, **timing: float) -> list[str]:
    """Each call has other sequences, so that neither side writes into its cache."""
    rng = np.random.default_rng(0)
    with sr.Manager() as manager:
        fields = {"latent": sr.Field("float32", LATENT, mutable=True)}
        buffer = manager.create("b", fields, capacity=steps, episodic=True)
        store, never = np.ones((steps, LATENT), np.float32), np.zeros(steps, bool)
        first = buffer.writer().extend(latent=store, terminated=never, truncated=never)[0]
        reader = buffer.reader(sr.Sequences(LENGTH, full=True, step_ids=True), fields=[], seed=0)
        ids = [reader.sample(SEQUENCES)["step_ids"] for _ in range(256)]
        ours, theirs = itertools.cycle(ids), itertools.cycle([each - first for each in ids])
        latents = rng.random((SEQUENCES, LENGTH, LATENT), np.float32)
        for each in ids * 2:  # so that no page is new
            reader.annotate(each, latent=latents)
        jobs = {
            "numpy": lambda: store.__setitem__(next(theirs), latents),
            "ours": lambda: reader.annotate(next(ours), latent=latents),
        }
        plain, own = race(jobs, **timing).values()
        reader.annotate(ids[0][0], latent=latents[0])
        require(np.array_equal(buffer.reader().read(ids[0][0])["latent"], latents[0]), "the latents differ")
    return [f"{SEQUENCES} x {LENGTH} latents of {LATENT:,} floats", "numpy's assignment", *_figures(plain, own)]


def _figures(plain: float, own: float) -> list[str]:
    return [figure(plain), figure(own), f"{own / plain:.2f}"]


def _filled(manager: sr.Manager, rows: int, is_prioritized: bool) -> sr.Buffer:
    rng = np.random.default_rng(0)
    buffer = manager.create(
        "b",
        ROW | {"kind": sr.Field("int32")},
        capacity=rows,
        priority=sr.Prioritized() if is_prioritized else None,
        annotations={"label": sr.Field("int32")},
    )
    values = {name: np.zeros((rows, *field.shape), field.dtype) for name, field in ROW.items()}
    kinds = rng.integers(100, size=rows)
    ids = buffer.writer().extend(values, kind=kinds, priority=rng.random(rows) + 0.1 if is_prioritized else None)
    buffer.reader().annotate(ids, label=kinds)
    return buffer


def choosing(rows: int, is_prioritized: bool, **timing: float) -> Iterator[list[str]]:
    """Each side returns the fields, and the annotation too if that is what the filter tests."""
    with sr.Manager() as manager:
        buffer, kind = _filled(manager, rows, is_prioritized), "prioritized" if is_prioritized else "uniform"
        for what, name in [("a field", "kind"), ("an annotation", "label")]:
            open_reader = functools.partial(buffer.reader, fields=[*ROW, "kind", name], seed=0)
            jobs = {"plain": functools.partial(open_reader().sample, BATCH)}
            for share, below in SHARES.items():
                job = functools.partial(open_reader().sample, BATCH, where={name: (None, below - 1)})
                require(job()["kind"].max() < below, "a row does not match")
                jobs[f"{what} keeps {share}"] = job
            if name == "kind":
                jobs["the newest 5%"] = functools.partial(open_reader(newest=rows // 20).sample, BATCH)
            (_, plain), *others = race(jobs, **timing).items()
            yield from ([f"{kind}, {job}", "a plain batch", *_figures(plain, own)] for job, own in others)


def removing(rows: int) -> list[str]:
    """Once, as the rows are then gone."""
    with sr.Manager() as manager:
        buffer, seconds = _filled(manager, rows, is_prioritized=True), []
        for job in (lambda: buffer.remove(where={"kind": (None, 49)}), buffer.clear):
            started = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - started)
        require(not len(buffer), "rows are left")
    return [figure(each * 1e3) for each in seconds]


def measure(shrink: int, **timing: float) -> list[list[str]]:
    rows = 1_000_000 // shrink
    return [writing_back(50_000 // shrink, **timing), *choosing(rows, False, **timing), *choosing(rows, True, **timing)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="to try it: a twentieth of the rows, and short rounds")
    shrink, timing = (
        (20, {"rounds": 3, "turn": 0.01}) if parser.parse_args().quick else (1, {"rounds": 15, "turn": 0.05})
    )
    print(f"Microseconds a call. {machine()}\n")
    print_table(["call", "beside", "that", "this", "ratio"], measure(shrink, **timing))
    print_table(["ms to remove half of the rows by a filter", "ms to clear the rest"], [removing(1_000_000 // shrink)])


if __name__ == "__main__":
    main()
