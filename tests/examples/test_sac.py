import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from examples import sac
from shm_replay.integrations.torch import TensorBatch

from .running import LocalContext, assert_trained, train_briefly


def test_log_probabilities_are_those_of_a_squashed_gaussian():
    torch.manual_seed(0)
    agent, obs = sac.Agent().double(), torch.randn(100, sac.OBS).double()
    action, log_prob = agent.act(obs)
    mean, log_std = agent.actor(obs).chunk(2, dim=1)
    normal = torch.distributions.Normal(mean, log_std.exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_prob, squashed.log_prob(action / sac.MAX_TORQUE)[:, 0])
    torch.testing.assert_close(agent.act(obs, explore=False)[0], sac.MAX_TORQUE * mean.tanh())


def test_the_losses_on_literal_values():
    """The policy acts out its observation, with a log-probability of -2, and the temperature is 0.5."""
    agent = SimpleNamespace(
        act=lambda obs: (obs, torch.tensor([-2.0, -2.0])),
        critics=lambda obs, action: torch.stack([obs + action, obs * action]),
        log_temperature=torch.tensor(0.5).log().requires_grad_(),
    )
    rows = {"obs": [1, 3], "action": [2, 1], "reward": [1, 2], "discount": [0.5, 0], "next_obs": [6, 9]}
    batch = TensorBatch({name: torch.tensor(values).float() for name, values in rows.items()})
    batch.weights = torch.tensor([1, 0.5])

    # The targets are 1 + 0.5 * (6 + 1) and 2. The critics say 3 and 2 of the first row, and 4 and 3 of the second.
    loss, errors = sac.critic_loss(agent, lambda obs, action: torch.stack([obs + action, obs]), batch)
    assert errors.tolist() == pytest.approx([(1.5 + 2.5) / 2, (2 + 1) / 2])
    assert loss.item() == pytest.approx((1.5**2 + 2.5**2 + 0.5 * (2**2 + 1**2)) / 4)

    # The lesser values of the policy's own actions are 1 and 6. Its entropy is 3 too high, so the temperature falls.
    loss = sac.actor_loss(agent, batch)
    assert loss.item() == pytest.approx(((-1 - 1) + 0.5 * (-1 - 6) + 1.5 * 3 * np.log(0.5)) / 2)
    assert torch.autograd.grad(loss, agent.log_temperature)[0].item() == pytest.approx(1.5 * 3 / 2)


def test_a_new_learner_goes_on_from_the_published_weights(manager):
    torch.manual_seed(1)  # not the context's seed
    agent = sac.Agent()
    context = LocalContext(manager, "sac", agent, 0)
    sac.learn(context)
    newest = context.weights[sac.POLICY].wait(newer_than=1, timeout=0)
    for name, tensor in agent.state_dict().items():
        np.testing.assert_array_equal(newest[name], tensor)


def test_it_trains_through_the_launcher(project):
    settings = ["samplers.0.count=2", "buffers.policy_0.min_size=100", "learners.0.args.solved=1"]  # out of reach
    run = train_briefly(project, "sac", *settings)
    assert_trained(run)
    assert np.abs(run.rows["action"]).max() <= sac.MAX_TORQUE
    assert len(np.unique(run.rows.info["priority"])) > 20
    assert abs(run.stats["sampled"] - 256 * (run.stats["added"] - 100)) <= 12_800 + 2 * 256  # a step for each sampler
    assert re.fullmatch(r"greedy return: -[\d.]+\n", run.stdout)
