import gymnasium as gym
import numpy as np
import torch

from examples import atari
from tests.effort import need

from .running import LocalContext, assert_trained, train_briefly

need("ale_py")

SMALL = "buffers.policy_0.capacity=2e4", "buffers.policy_0.compressed_bytes=2e7", "buffers.policy_0.min_size=100"


class Watched(gym.vector.VectorWrapper):
    """Keeps the stacks that each game's actions were chosen from."""

    def reset(self, **keywords):
        self.stacks, info = self.env.reset(**keywords)
        self.seen, self.ended = [[] for _ in self.stacks], np.zeros(self.num_envs, bool)
        return self.stacks, info

    def step(self, actions):
        for game in np.flatnonzero(~self.ended):
            self.seen[game].append(self.stacks[game].copy())
        self.stacks, _, terminated, truncated, _ = result = self.env.step(actions)
        self.ended = terminated | truncated
        return result


def test_the_learner_sees_the_samplers_stacks_and_agrees_with_its_priorities(manager, monkeypatch):
    make_vec, make_games = gym.make_vec, atari.make_games
    monkeypatch.setattr(gym, "make_vec", lambda *a, **k: make_vec(*a, **k, max_num_frames_per_episode=320))
    env = Watched(make_games("ALE/MsPacman-v5", 2))
    monkeypatch.setattr(atari, "make_games", lambda *_: env)
    torch.manual_seed(0)
    network = atari.Network(9)
    context = LocalContext(manager, "atari", network, 200, *SMALL)
    atari.collect(context, "ALE/MsPacman-v5", games=2)

    reader = context.buffer.reader(atari.WINDOW)
    batch = reader.read(reader.ids())
    assert (batch.info["step"] == 0).sum() == 4  # each game has begun a second episode
    assert set(batch["reward"].round(2)) - {0}
    assert batch["reward"].max() <= 3 < max(score for report in context.reports for score in report.values())

    with torch.no_grad():
        errors = atari.td_errors(network, network, {name: torch.from_numpy(array) for name, array in batch.items()})
    for stream, seen in zip(np.unique(batch.info["stream"]), env.seen, strict=True):
        rows = np.flatnonzero(batch.info["stream"] == stream)
        np.testing.assert_array_equal(batch["obs"][rows], seen)
        rows = rows[: 1 - atari.N_STEP]  # the last were still waiting for their returns
        np.testing.assert_allclose(batch.info["priority"][rows], errors.abs()[rows], atol=1e-5)


def test_the_learner_fits_stored_frames(manager, tmp_path):
    torch.manual_seed(0)
    network = atari.Network(9)
    context = LocalContext(manager, "atari", network, 120, *SMALL)
    atari.collect(context, "ALE/MsPacman-v5", games=1)
    context.steps = np.inf
    atari.learn(context, "ALE/MsPacman-v5", batch_size=8, updates=100, save_to=tmp_path / "q.pt", device="cpu")

    reader = context.buffer.reader(atari.WINDOW)
    batch = {name: torch.from_numpy(array) for name, array in reader.read(reader.ids()).items()}
    trained = atari.Network(9)
    trained.load_state_dict(torch.load(tmp_path / "q.pt"))
    with torch.no_grad():
        before, after = atari.td_errors(network, network, batch), atari.td_errors(trained, network, batch)
    assert after.var() < 0.8 * before.var()  # which no shift of all the values alike can achieve


def test_a_samplers_return_stops_at_the_episodes_end():
    """Three games: one goes on, one terminates at the second step, and one is truncated there."""
    no, ones = np.zeros(3, bool), np.ones(3)
    steps = [
        atari.Step(None, 0.5 * ones, 1 * ones, 10 * ones, no, no),
        atari.Step(None, ones, 2 * ones, 20 * ones, np.array([False, True, False]), np.array([False, False, True])),
        atari.Step(None, ones, 4 * ones, 30 * ones, no, no),
    ]
    g = atari.GAMMA
    returns = np.array([1 + 2 * g + 4 * g**2 + 30 * g**3, 1 + 2 * g, 1 + 2 * g + 20 * g**2])
    np.testing.assert_allclose(atari.first_td_errors(steps), returns - 0.5)


def test_the_network_chooses_the_next_action_and_the_target_values_it():
    batch = {
        "obs": torch.tensor([[1.0, 2.0], [3.0, 4.0]]),
        "action": torch.tensor([1, 0]),
        "reward": torch.tensor([1.0, 2.0]),
        "discount": torch.tensor([0.5, 0.0]),
        "next_obs": torch.tensor([[6.0, 8.0], [9.0, 7.0]]),
    }
    assert atari.td_errors(lambda obs: obs, lambda obs: -obs, batch).tolist() == [1 - 0.5 * 8 - 2, 2 - 3]


def test_it_trains_through_the_launcher(project):
    run = train_briefly(
        project,
        "atari",
        *SMALL,
        "samplers.0.count=1",
        "samplers.0.args.games=2",
        "learners.0.args.batch_size=8",
        "learners.0.args.publish_every=3",
    )
    assert_trained(run)
    frames = run.rows["obs"]
    assert frames.shape[1:] == (84, 84)
    assert len({frame.tobytes() for frame in frames}) > 20
    assert len(np.unique(run.rows.info["stream"])) == 2
    assert "trained for" in run.stdout
    atari.Network(6).load_state_dict(torch.load(project.folder / "runs" / "atari.pt"))
