"""What people write themselves: an array for each field, in one process, with no priorities and no checks.

It is handed its n-step returns ready made and its nested rows flattened, and looks the next observation up. It does
not stop at an episode's end. Its CartPole step is a bare one, which stores nothing.
"""

from contextlib import ExitStack

import numpy as np

from benchmarks.agents.jobs import ADD_CAPACITY, Drawing, Recording, flattened, stepping
from benchmarks.agents.ways import Adder, Drawer, Recorder
from benchmarks.contenders import Rows
from benchmarks.timing import Job

_STORED = ("obs", "action", "reward", "done")


def drawers(job: Drawing, _: ExitStack) -> dict[str, Drawer]:
    capacity, size, ahead = job.duration * job.streams, job.size, job.span * job.streams
    layout = job.workload.columns
    columns = {name: np.empty((capacity, *layout[name][1]), layout[name][0]) for name in _STORED}
    for numbers in np.array_split(np.arange(capacity), 20):
        rows = job.steps(numbers) if job.sequences else job.transitions(numbers)
        for name, column in columns.items():
            column[numbers] = rows[name]
    rng, obs = np.random.default_rng(0), columns["obs"]
    offsets, limit = np.arange(job.span + 1) * job.streams, capacity - ahead

    def transitions() -> tuple[list[np.ndarray], np.ndarray]:
        places = rng.integers(0, limit, size)
        return [column.take(places, 0) for column in columns.values()], obs.take(places + ahead, 0)

    def sequences() -> tuple[list[np.ndarray], np.ndarray]:
        places = rng.integers(0, limit, size)[:, None] + offsets
        return [column.take(places[:, :-1], 0) for column in columns.values()], obs.take(places[:, 1:], 0)

    def unpack(batch: tuple[list[np.ndarray], np.ndarray]) -> Rows:
        return dict(zip(_STORED, batch[0], strict=True), next_obs=batch[1])

    return {"take": Drawer(lambda _: sequences if job.sequences else transitions, unpack, prioritized=False)}


def adder(example: Rows, _: ExitStack) -> Adder:
    arrays = {name: np.asarray(value) for name, value in flattened(example).items()}
    columns = {name: np.zeros((ADD_CAPACITY, *array.shape), array.dtype) for name, array in arrays.items()}
    head = -1

    def add(row: Rows) -> Job:
        flat = flattened(row)

        def call() -> None:
            nonlocal head
            head = (head + 1) % ADD_CAPACITY
            for name, value in flat.items():
                columns[name][head] = value

        return call

    return Adder(add, lambda count: {name: column[:count] for name, column in columns.items()})


def recorder(job: Recording, _: ExitStack) -> Recorder:
    return Recorder(stepping(job.environment()), None)
