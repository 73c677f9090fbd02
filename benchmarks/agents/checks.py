"""A time counts only if the side did the work: these checks raise AssertionError if it did not."""

import numpy as np

from benchmarks.agents.jobs import Adding, Drawing, Recording, as_stored, flattened, stepping_into
from benchmarks.agents.ways import Adder, Drawer, Recorder
from benchmarks.checking import require
from benchmarks.contenders import Rows


def _compare(name: str, values: np.ndarray, expected: np.ndarray, where: np.ndarray | slice = slice(None)) -> None:
    values = np.asarray(values)
    require(values.size == expected.size, f"{name} has {values.size} values, not {expected.size}")
    values, expected = values.reshape(expected.shape)[where], expected[where]
    same = np.allclose(values, expected, rtol=1e-5) if name == "reward" else np.array_equal(values, expected)
    require(same, f"{name} is not what was stored")


def check_batch(job: Drawing, batch: Rows, lacks: tuple[str, ...] = ()) -> np.ndarray:
    """Give the numbers of the drawn steps.

    The sides differ in what they put after an episode's end, which no learner uses, and in windows that reach past
    their stream's newest step. Those are not compared.
    """
    actions = np.asarray(batch["action"])
    require(len(actions) == job.size, f"a batch has {len(actions)} rows, not {job.size}")
    numbers = actions.reshape(job.size, -1)[:, 0].astype(np.int64)
    window, inside = job.within_episode(numbers)
    compared = window[:, -1] // job.streams < job.duration - 1
    if job.sequences:
        expected = job.steps(window)
        if "mask" in batch:
            _compare("mask", batch["mask"], inside, compared)
        compared = compared[:, None] & inside
    else:
        expected = job.transitions(numbers)
    for name in expected.keys() - set(lacks):
        _compare(name, batch[name], expected[name], compared & ~expected["done"] if name == "next_obs" else compared)
    return numbers


def _draw(job: Drawing, drawer: Drawer, priority: float = 1.0) -> np.ndarray:
    batch = drawer.cycle(np.full(job.size, priority, np.float32))()
    return check_batch(job, drawer.unpack(batch), drawer.lacks)


def check_draws(job: Drawing, drawer: Drawer) -> None:
    """Enough windows that some meet an episode's end."""
    numbers = np.concatenate([_draw(job, drawer) for _ in range(-(-(128 if job.sequences else 2048) // job.size))])
    times, streams = np.divmod(numbers, job.streams)
    require(len(set(times * 3 // job.duration)) == 3, "draws do not cover the times that were stored")
    require(len(set(streams * 2 // job.streams)) == 2, "draws do not cover the streams")


def check_priorities(job: Drawing, drawer: Drawer) -> None:
    """This leaves a few rows with nearly all the mass, so it comes after the timing."""
    favoured = _draw(job, drawer, priority=1e12)
    if drawer.prioritized:
        require(np.isin(_draw(job, drawer), favoured).mean() > 0.8, "draws do not follow the priorities")


def _check_stored(stored: Rows, rows: list[Rows]) -> None:
    for name in rows[0]:
        _compare(name, stored[name], np.array([as_stored(row[name]) for row in rows]))


def check_adds(job: Adding, adder: Adder) -> None:
    rows = [job.row(number) for number in range(1, 6)]
    for row in rows:
        adder.add(row)()
    _check_stored(adder.first(len(rows)), [flattened(row) for row in rows])


def check_recording(job: Recording, recorder: Recorder) -> None:
    """A second environment with the same seed takes the same steps, through several episodes."""
    rows: list[Rows] = []
    twin = stepping_into(job.environment(), rows.append)
    for _ in range(40):
        recorder.step()
        twin()
    if recorder.first:
        _check_stored(recorder.first(len(rows) - 1), rows[:-1])  # the newest may wait for the next step
