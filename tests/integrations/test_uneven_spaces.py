"""Gymnasium's Text, Sequence and Graph spaces."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shm_replay as sr
from shm_replay.integrations.gymnasium import fields, record

BOX = spaces.Box(0, 99, (2,), np.float32)


class Growing(gymnasium.Env):
    """At step t, everything in the observation has length t."""

    action_space = spaces.Text(3)
    observation_space = spaces.Dict(
        word=spaces.Text(9, min_length=0),
        listed=spaces.Sequence(spaces.Dict(at=BOX, kind=spaces.Discrete(9))),
        stacked=spaces.Sequence(BOX, stack=True),
        graph=spaces.Graph(BOX, spaces.Discrete(9)),
    )

    def observe(self):
        points, edges = np.full((self.t, 2), self.t, np.float32), np.arange(self.t)
        graph = spaces.GraphInstance(points, *((edges, np.stack([edges] * 2, 1)) if self.t else (None, None)))
        listed = tuple({"at": point, "kind": self.t} for point in points)
        return {"word": "a" * self.t, "listed": listed, "stacked": points, "graph": graph}

    def reset(self, **_):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, self.t == 3, False, {}


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_they_are_recorded(manager, mode):
    env = SyncVectorEnv([Growing] * 2, autoreset_mode=mode) if mode else Growing()
    buffer = manager.create("b", fields(env), capacity=99, episodic=True)
    env = record(env, buffer)
    env.reset()
    for _ in range(3):
        env.step(("go", "go") if mode else "go")
    batch = buffer.reader(sr.Episodes()).take(9, at_least=0)
    assert batch["action"].tolist() == [["go"] * 3] * (2 if mode else 1)
    for name, first in (("obs", 0), ("next_obs", 1)):
        for t in range(first, first + 3):
            obs, at = batch[name], (-1, t - first)
            assert (obs["word"][at], obs["listed"]["kind"][at].tolist()) == ("a" * t, [t] * t)
            for points in (obs["listed"]["at"], obs["stacked"], obs["graph"]["nodes"]):
                assert points[at].tolist() == [[t, t]] * t
            assert obs["graph"]["edges"][at].tolist() == obs["graph"]["edge_links"][at][:, 1].tolist() == [*range(t)]
