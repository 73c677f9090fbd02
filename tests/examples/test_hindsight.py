import numpy as np
import pytest

from examples import hindsight


def test_the_game_judges_any_goal_as_it_does_its_own():
    game = hindsight.BitFlipping(3)
    obs, _ = game.reset(seed=0)
    wrong = np.flatnonzero(obs["achieved_goal"] != obs["desired_goal"]).tolist()
    outcomes = [game.step(bit)[1:4] for bit in wrong]
    assert outcomes == [(-1, False, False)] * (len(wrong) - 1) + [(0, True, False)]
    assert game.compute_reward(np.array([[0, 1], [1, 1]]), np.ones((2, 2)), {}).tolist() == [-1, 0]


@pytest.mark.parametrize(("has_hindsight", "least", "most"), [(True, 0.8, 1), (False, 0, 0.2)])
def test_only_hindsight_learns_in_so_few_updates(has_hindsight, least, most):
    """One process and one seed, so it repeats."""
    assert least <= hindsight.evaluate(hindsight.train(12, 1200, has_hindsight, seed=0), 12) <= most
