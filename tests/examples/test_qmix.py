import re

import numpy as np
import torch

from examples import qmix
from examples.qmix import ACTIONS, AGENTS, POLICY, STEPS
from shm_replay.recipes import RecurrentReader
from tests.effort import need

from .running import LocalContext, assert_trained, train_briefly

need("mpe2")


def test_the_buffer_holds_what_the_environment_did(manager):
    context = LocalContext(manager, "qmix", qmix.Network(), 1, "buffers.policy_0.min_size=1")
    qmix.collect(context, games=1)
    batch = RecurrentReader(context.buffer).sample(1, timeout=0)[POLICY]

    [env] = qmix.make_games(1)
    seen, _ = env.reset(seed=int(np.random.default_rng(context.seed).integers(2**31)))
    for t in range(STEPS + 1):
        np.testing.assert_array_equal(batch["obs"][:, t, 0], list(seen.values()))
        np.testing.assert_array_equal(batch["share_obs"][t, 0], env.state())
        if t < STEPS:
            seen, rewards, *_ = env.step(dict(zip(env.agents, batch["acts"][:, t, 0].argmax(axis=1), strict=True)))
            np.testing.assert_allclose(batch["rewards"][:, t, 0, 0], list(rewards.values()), rtol=1e-6)
            assert batch["dones_env"][t, 0, 0] == (not env.agents)


def test_the_team_s_value_grows_with_each_agent_s():
    torch.manual_seed(0)
    q = torch.randn(AGENTS, 5, 40, requires_grad=True)
    qmix.Mixer()(q, 3 * torch.randn(5, 40, qmix.STATE)).sum().backward()
    assert (q.grad > 0).all()


def test_it_trains_through_the_launcher(project):
    settings = ["learners.0.args.test_episodes=2", "learners.0.args.batch_size=4", "buffers.policy_0.min_size=8"]
    run = train_briefly(project, "qmix", *settings)
    assert_trained(run)
    rows = run.rows[POLICY]
    assert rows["acts"].shape == (run.stats["stored"], AGENTS, STEPS, ACTIONS)
    assert (rows["acts"].sum(axis=-1) == 1).all()
    assert (rows["rewards"] < 0).all()
    assert (rows["dones_env"][:, :, 0] == (np.arange(STEPS) == STEPS - 1)).all()
    assert re.fullmatch(r"return: -[\d.]+ \+- [\d.]+ \(random policy: -[\d.]+ \+- [\d.]+\)\n", run.stdout)
