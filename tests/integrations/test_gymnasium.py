import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shm_replay as sr
from shm_replay.integrations.gymnasium import fields, fill, record


class Counter(gym.Env):
    """Observes (episode, time) in an array that it reuses. Episodes take 1, 2, 3, ... steps."""

    observation_space = spaces.Dict(
        {"at": spaces.Box(0, 999, (2,), np.int32), "pair": spaces.Tuple([spaces.Discrete(999)])}
    )
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, episode=0):
        self.at = np.array([episode, 0], np.int32)

    def _obs(self):
        return {"pair": (int(self.at[1]),), "at": self.at}

    def reset(self, *, seed=None, options=None):
        self.at[:] = self.at[0] + 1, 0
        return self._obs(), {}

    def step(self, action):
        self.at[1] += 1
        over = self.at[1] == self.at[0]
        return self._obs(), float(action), bool(over and self.at[0] % 2), bool(over and not self.at[0] % 2), {}


class Copying(gym.ObservationWrapper):
    def observation(self, observation):
        return {**observation, "at": observation["at"].copy()}


def assert_true_steps(buffer):
    rows = sr.Inspector(buffer.address).rows()
    (episode, time), (next_episode, next_time) = rows["obs/at"].T, rows["next_obs/at"].T
    assert (next_episode == episode).all()
    assert (next_time == time + 1).all()
    assert (rows["next_obs"]["pair"][0] == next_time).all()
    assert (rows.info["step"] == time).all()
    assert (rows["reward"] == rows["action"]).all()
    assert (rows["terminated"] == ((next_time == episode) & (episode % 2 == 1))).all()
    return rows


def test_fields_from_spaces():
    env = Counter()
    assert fields(env) == fields(SyncVectorEnv([Counter] * 2)) == {
        "obs": {"at": sr.Field("int32", 2, next=True), "pair": (sr.Field("int64", next=True),)},
        "action": sr.Field("int64"),
        "reward": sr.Field("float32"),
    }  # fmt: skip
    env.observation_space = spaces.Dict(pixels=spaces.Box(0, 255, (84, 84), np.uint8), lives=spaces.MultiBinary(3))
    env.action_space = spaces.MultiDiscrete([2, 3])
    made = fields(env, compress="lz4")
    assert [made["obs"][name].compress for name in ("pixels", "lives")] == ["lz4", None]
    assert made["action"] == sr.Field("int64", 2)
    env.observation_space = spaces.Sequence(spaces.Text(5))
    with pytest.raises(sr.InvalidInput, match="Sequence"):
        fields(env)


def test_recording_one_environment(manager):
    buffer = manager.create("b", fields(Counter()), capacity=64, episodic=True)
    with record(Counter(), buffer) as env:
        for steps in (1, 2, 1, 2):  # the last two episodes are abandoned
            env.reset()
            for _ in range(steps):
                env.step(-1)
        assert env.ids > 0
    assert assert_true_steps(buffer)["truncated"].tolist() == [False, False, True, True, False, True]


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("copy", [True, False])
def test_recording_a_vector_in_every_autoreset_mode(manager, mode, copy):
    # Gymnasium keeps a final observation by reference, so there an environment must not reuse its array.
    makers = [lambda start=start: Copying(Counter(start)) for start in (0, 2, 5)]
    env = SyncVectorEnv(makers, autoreset_mode=mode, copy=copy)
    buffer = manager.create("b", fields(env), capacity=256, episodic=True)
    env = record(env, buffer)
    env.reset()
    real_steps = 0
    for _ in range(30):
        obs, _, terminated, truncated, _ = env.step(np.array([-1, 0, 1]))
        real_steps += 3 if mode != AutoresetMode.NEXT_STEP else (obs["at"][:, 1] > 0).sum()
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    assert sr.Inspector(buffer.address).stats()["cuts"] == 0
    env.close()
    assert assert_true_steps(buffer).size == real_steps


@pytest.mark.parametrize(("padding", "theirs"), [("repeat", "reset"), ("zeros", "zero")])
def test_stacks_equal_those_of_gymnasiums_wrapper(manager, padding, theirs):
    env = gym.make("CartPole-v1")
    buffer = manager.create("b", fields(env), capacity=512, episodic=True)
    recorder = record(env, buffer)
    env = gym.wrappers.FrameStackObservation(recorder, 4, padding_type=theirs)
    env.action_space.seed(0)
    (obs, _), seen = env.reset(seed=0), []
    for _ in range(200):
        next_obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append((recorder.ids, obs, next_obs))
        obs = env.reset()[0] if terminated or truncated else next_obs
    env.close()
    ids, stacks, next_stacks = zip(*seen, strict=True)
    batch = buffer.reader(sr.Transitions(frame_stack=4, stack_padding=padding)).read(ids)
    assert np.array_equal(batch["obs"], stacks)
    assert np.array_equal(batch["next_obs"], next_stacks)


def test_misuse_of_a_recorder(manager):
    with pytest.raises(sr.InvalidInput, match="episodic=True"):
        record(Counter(), manager.create("a", {"x": sr.Field("int8")}, capacity=4))
    buffer = manager.create("b", fields(Counter(5)), capacity=16, episodic=True)
    env = record(Counter(5), buffer)
    with pytest.raises(sr.InvalidInput, match="reset"):
        env.step(0)
    env.reset()
    env.step(0)
    with pytest.raises(sr.InvalidInput, match="action"):
        env.step(0.5)
    env.step(0)  # recording goes on, in a new episode
    env.close()
    assert sr.Inspector(buffer.address).rows()["obs/at"][:, 1].tolist() == [0, 2]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_expert_fill(manager, mode):
    def make():
        return Copying(Counter())

    env = make() if mode is None else SyncVectorEnv([make] * 2, autoreset_mode=mode)
    times = (lambda env: env.unwrapped.at[1]) if mode is None else (lambda env: [at[1] for at in env.get_attr("at")])
    buffer = manager.create("b", {**fields(env), "label": sr.Field("int16")}, capacity=2000, episodic=True)
    action = 1 if mode is None else np.ones(2, int)
    steps = fill(env, buffer, lambda obs: action, epsilon=0.3, seed=0, extras=lambda env: {"label": times(env)})
    rows = assert_true_steps(buffer)
    assert buffer.full
    assert 0 <= steps - rows.size <= 6
    assert (rows["label"] == rows.info["step"]).all()
    assert 0.75 < (rows["action"] == 1).mean() < 0.85
    episodes = buffer.reader(sr.Episodes(), seed=0).sample(500)
    assert (episodes["mask"].sum(axis=1) == episodes["obs/at"][:, 0, 0]).all()


@pytest.mark.parametrize("capacity", range(40, 46))
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_fill_can_drop_its_unfinished_episodes(manager, mode, capacity):
    env = Copying(Counter()) if mode is None else SyncVectorEnv([lambda: Copying(Counter())] * 2, autoreset_mode=mode)
    buffer, action = manager.create("b", fields(env), capacity=capacity, episodic=True), np.ones(2, int) if mode else 1
    steps = fill(env, buffer, lambda obs: action, seed=0, progress=False, drop_last=True)
    rows, stats = assert_true_steps(buffer), sr.Inspector(buffer).stats()
    assert (steps, rows.size) == (stats["added"] - stats["removed"], len(buffer))
    for episode in set(rows.info["episode"]):
        length, time = rows["obs/at"][rows.info["episode"] == episode][-1]
        assert time == length - 1


class Listing(Counter):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, [terminated], [truncated], info


def test_a_recorder_reads_flags_as_they_are_stored(manager):
    buffer = manager.create("b", fields(Counter()), capacity=20, episodic=True)
    fill(Listing(), buffer, lambda _: 1, progress=False)
    assert assert_true_steps(buffer).info["step"].max() >= 2
