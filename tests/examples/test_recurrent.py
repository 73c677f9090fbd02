import re

import numpy as np
import torch

from examples import recurrent
from examples.recurrent import BURN_IN, GAMMA, LENGTH, N_STEP, STRIDE, SYMBOLS
from shm_replay.integrations.torch import to_tensors

from .running import LocalContext, assert_trained, train_briefly


def test_a_question_shows_nothing_of_its_answer():
    env = recurrent.Recall()
    counts = np.zeros((SYMBOLS, SYMBOLS))
    for seed in range(1000):
        obs, _ = env.reset(seed=seed)
        first, total, done = obs[:SYMBOLS].argmax(), 0, False
        while not done:
            counts[obs[:SYMBOLS].argmax(), first] += obs[-1]
            obs, reward, done, _, _ = env.step(first)
            total += reward
        assert total == 8
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), 1 / SYMBOLS, atol=0.05)


def whole_episode_q(network, episode):
    """The Q-values at each step and after the last, from an empty memory."""
    state, values = torch.zeros(1, recurrent.HIDDEN), []
    for obs in [*episode["obs"], episode["next_obs"][-1]]:
        state = network.memory(torch.from_numpy(obs)[None], state)
        values.append(network.head(state)[0].numpy())
    return np.array(values)


@torch.no_grad()
def test_sequences_give_the_errors_of_whole_episodes(manager):
    """With fixed weights, the stored state and the burn-in must lose nothing."""
    torch.manual_seed(0)
    network = recurrent.Network()
    context = LocalContext(
        manager, "recurrent", network, 2 * 2 * recurrent.EPISODE_STEPS, "buffers.policy_0.min_size=1"
    )
    recurrent.collect(context, games=2)
    steps = context.buffer.reader()
    rows = steps.read(steps.ids())

    batch = context.buffer.reader(recurrent.WINDOW, seed=0).sample(100, timeout=0)
    assert set(batch.info["step"]) == set(range(0, recurrent.EPISODE_STEPS, STRIDE))
    tensors = to_tensors(batch)
    errors = recurrent.td_errors(network(tensors)[0], network, tensors)
    for found, episode_id, start in zip(errors.T, batch.info["episode"], batch.info["step"], strict=True):
        episode = {name: array[rows.info["episode"] == episode_id] for name, array in rows.items()}
        q, end = whole_episode_q(network, episode), min(start + LENGTH, recurrent.EPISODE_STEPS)
        expected = np.zeros(LENGTH)
        for t in range(start, end):
            k = min(N_STEP, end - t)
            later = 0 if episode["terminated"][t + k - 1] else GAMMA**k * q[t + k].max()
            returns = episode["reward"][t : t + k] @ GAMMA ** np.arange(k) + later
            expected[t - start] = returns - q[t, episode["action"][t]]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert not batch["mask"][:BURN_IN].all()
    assert not batch["mask"][BURN_IN:].all()


@torch.no_grad()
def test_refreshing_turns_an_old_networks_states_into_the_new_ones(manager):
    torch.manual_seed(0)
    old, new = recurrent.Network(), recurrent.Network()
    context = LocalContext(manager, "recurrent", old, recurrent.EPISODE_STEPS, "buffers.policy_0.min_size=1")
    recurrent.collect(context, games=1)
    steps, reader = context.buffer.reader(), context.buffer.reader(recurrent.WINDOW)
    before = steps.read(ids := steps.ids())
    state, expected = torch.zeros(1, recurrent.HIDDEN), []
    for obs in before["obs"]:
        expected.append(state[0].numpy())
        state = new.memory(torch.from_numpy(obs)[None], state)
    assert not np.allclose(before["state"], expected, atol=1e-3)

    for start in ids[::STRIDE]:
        batch = to_tensors(reader.read([start]))
        recurrent.refresh(reader, batch, new(batch)[1])
    np.testing.assert_allclose(steps.read(ids)["state"], expected, atol=1e-5)


def test_it_trains_through_the_launcher(project):
    run = train_briefly(project, "recurrent", "learners.0.args.solved=2")  # out of reach, so only we end the run
    assert_trained(run)
    step, has_state = run.rows.info["step"], run.rows["state"].any(axis=1)
    np.testing.assert_array_equal(has_state, step > 0)
    assert not run.rows.info["hits"][step % STRIDE != 0].any()
    assert re.fullmatch(r"correct answers: [\d.]+% \(without memory: 25%\)\n", run.stdout)
