"""The starter's arithmetic. Whether it learns is for scripts/check_learning.py; tests/cli runs it briefly."""

from pathlib import Path

import numpy as np

from shm_replay.launch.config.run_plan import load_plan
from shm_replay.launch.starter import agent

STARTER = Path(agent.__file__).with_name("config.yaml")
IN_CONFIGS = Path(__file__).parents[2] / "configs" / "cartpole.yaml"


class Batch(dict):
    size = 5
    weights = np.linspace(0.2, 1, 5)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network, target = (
        {k: v.astype(float) for k, v in agent.new_network([4, *agent.HIDDEN, 2], rng).items()} for _ in "ab"
    )
    batch = Batch(
        obs=rng.normal(size=(5, 4)),
        next_obs=rng.normal(size=(5, 4)),
        action=rng.integers(2, size=5),
        reward=rng.normal(size=5),
        discount=np.array([0.9, 0.9, 0, 0.9, 0]),
    )

    def loss(network):
        return np.average(agent.td_gradients(network, target, batch)[0] ** 2 / 2, weights=batch.weights)

    for name, gradient in agent.td_gradients(network, target, batch)[1].items():
        nudge = 1e-7 * rng.normal(size=gradient.shape)
        change = loss(network | {name: network[name] + nudge}) - loss(network | {name: network[name] - nudge})
        np.testing.assert_allclose(change / 2, np.sum(gradient * nudge), rtol=1e-4)


def test_the_config_in_the_repository_is_the_starters_and_is_small():
    starter, in_configs = load_plan(STARTER), load_plan(IN_CONFIGS)
    assert str(in_configs.resolved()).replace(agent.__name__, "agent.py") == str(starter.resolved())
    assert starter.nbytes < 30e6
