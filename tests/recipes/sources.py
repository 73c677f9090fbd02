"""Sources of every kind, nested, for the tests that all of them must pass."""

import numpy as np

import shm_replay as sr
from shm_replay.recipes import MixIn, Mixture
from tests.rows import EXACT, X

ROWS = 200


class Own:
    """A user's source: the public members, and nothing else."""

    def __init__(self, inner, transform=lambda batch: batch):
        self.sample = lambda size, *, beta=0.4, timeout=None: transform(inner.sample(size, beta=beta, timeout=timeout))
        self.update_priorities, self.annotate = inner.update_priorities, inner.annotate
        self.is_closed = lambda: inner.closed
        if hasattr(inner, "take"):
            self.take = lambda count, **options: transform(inner.take(count, **options))

    @property
    def closed(self):
        return self.is_closed()


def numbered(manager, number, rows=ROWS, **settings):
    """Its x are 1000 * number and on, so a row says which buffer it is from. Their ids are the same in all."""
    settings = {"priority": EXACT, "annotations": {"note": sr.Field("int64")}, **settings}
    buffer = manager.create(f"b{number}", X, capacity=256, **settings)
    buffer.writer().extend(x=1000 * number + np.arange(rows))
    return buffer


# Each is made of three readers.
NESTINGS = {
    "reader": lambda a, b, c: a,
    "mix-in": lambda a, b, c: MixIn(a, seed=0),
    "mixture": lambda a, b, c: Mixture([a, b, c], seed=0),
    "three deep": lambda a, b, c: Mixture([Mixture([MixIn(a), Mixture([b])]), MixIn(c)], seed=0),
    "own": lambda a, b, c: Own(a),
    "mix-in of own": lambda a, b, c: MixIn(Own(a)),
    "own throughout": lambda a, b, c: Mixture([Own(Mixture([Own(MixIn(Own(a))), b])), Own(c)]),
    "a share of 0": lambda a, b, c: Mixture([Own(b), a, c], shares=[0, 1, 0]),
}


def stored(buffers, **options):
    """Each row's priority and note, by its x."""
    batches = [reader.read(reader.ids()) for reader in (buffer.reader(**options) for buffer in buffers)]
    return {
        x: (priority, note)
        for batch in batches
        for x, priority, note in zip(batch["x"].tolist(), batch.info["priority"], batch["note"], strict=True)
    }


def assert_written_back(source, batch, x, buffers):
    before, x = stored(buffers), np.asarray(x)
    assert source.update_priorities(batch, x + 2) == source.annotate(batch, note=-x) == x.size
    assert stored(buffers) == before | {each: (each + 2, -each) for each in x.reshape(-1).tolist()}
