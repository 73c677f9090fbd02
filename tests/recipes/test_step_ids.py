"""Values and priorities for each step find their way back through every scheme."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import MixIn, Mixture
from tests.recipes.sources import Own
from tests.rows import EXACT, STEP, play

WINDOWS = {
    "sequences": sr.Sequences(3, burn_in=1, step_ids=True),
    "time-major": sr.Sequences(3, time_major=True, step_ids=True),
    "episodes": sr.Episodes(step_ids=True),
    "time-major episodes": sr.Episodes(step_ids=True, time_major=True),
    "concatenated": sr.Episodes(step_ids=True, concatenate=True),
}
SOURCES = {
    "mixture": lambda one, other: Mixture([one, other], seed=0),
    "mix-in": lambda one, _: MixIn(one, replay_ratio=0.9, seed=0),
    "nested": lambda one, other: Mixture([MixIn(one, replay_ratio=0.9), Mixture([other, Own(one)], seed=0)], seed=0),
}


@pytest.fixture
def buffers(manager):
    """Their ids are alike, and the second has the longer episodes."""
    fields, made = STEP | {"state": sr.Field("int64", 2, mutable=True)}, []
    for number in (1, 2):
        made.append(manager.create(f"b{number}", fields, capacity=50, episodic=True, priority=EXACT))
        for start, length in ((10, 1), (20, 2 * number), (30, 2)):
            play(made[-1].writer(), 100 * number + start + np.arange(length + 1), state=np.zeros((length, 2)))
    return made


@pytest.mark.parametrize("as_tensors", [False, True])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_each_step_gets_its_own(buffers, window, source, as_tensors):
    source = source(*(buffer.reader(window, seed=0) for buffer in buffers))
    batch = source.sample(20, timeout=0)
    drawn = batch["obs"][batch["step_ids"] != -1]
    if as_tensors:
        from shm_replay.integrations.torch import to_tensors

        batch = to_tensors(batch)
    obs = batch["obs"]
    assert source.annotate(batch, state=obs[..., None] + 0 * batch["state"]) == len(drawn)
    assert source.update_priorities(batch, obs) == len(drawn)
    for buffer in buffers:
        rows = sr.Inspector(buffer).rows()
        was_drawn = np.isin(rows["obs"], drawn)
        assert (rows["state"] == (rows["obs"] * was_drawn)[:, None]).all()
        assert (rows.info["priority"] == np.where(was_drawn, rows["obs"], 1)).all()


def test_a_mixture_writes_nothing_if_one_steps_value_is_wrong(buffers):
    source = Mixture([buffer.reader(WINDOWS["sequences"]) for buffer in buffers])
    batch = source.sample(8)
    priorities = np.full(batch["mask"].shape, 9.0)
    priorities[-1, 1] = np.nan
    with pytest.raises(sr.InvalidInput, match="finite"):
        source.update_priorities(batch, priorities)
    with pytest.raises(sr.InvalidInput, match="batch"):
        source.annotate(batch["step_ids"], state=batch["state"])
    assert {sr.Inspector(buffer).rows().info["priority"].max() for buffer in buffers} == {1}
