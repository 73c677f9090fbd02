"""Vector environments are recorded rightly however they reset, and whatever they return, or are refused."""

import gymnasium as gym
import numpy as np
import pytest
import supersuit
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList, TransformObservation
from mpe2 import simple_spread_v4

import shm_replay as sr
from shm_replay.integrations.gymnasium import fields, fill, record
from tests.integrations.test_gymnasium import Copying, Counter, assert_true_steps

MODES = list(AutoresetMode)


def counters(mode):
    return SyncVectorEnv([lambda: Copying(Counter(0)), lambda: Copying(Counter(3))], autoreset_mode=mode)


def tensors(value):
    if isinstance(value, dict):
        return {key: tensors(part) for key, part in value.items()}
    return tuple(map(tensors, value)) if isinstance(value, tuple) else torch.tensor(value)


class Tensors(VectorWrapper):
    def reset(self, **keywords):
        obs, info = self.env.reset(**keywords)
        return tensors(obs), info

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        *parts, info = self.env.step(actions.numpy())
        return *map(tensors, parts), info


class Simulator(Tensors):
    """Has every environment's last observation in tensors, nested as the observation is."""

    def step(self, actions):
        obs, *parts, info = super().step(actions)
        if "final_obs" not in info:
            return obs, *parts, {}
        final = {"at": obs["at"].clone(), "pair": (obs["pair"][0].clone(),)}
        for index in np.flatnonzero(info["_final_obs"]):
            final["at"][index], final["pair"][0][index] = tensors(
                (info["final_obs"][index]["at"], info["final_obs"][index]["pair"][0])
            )
        return obs, *parts, {"final_observation": final}


class Nameless(VectorEnv):
    def __init__(self, env, keeps_info=True):
        self.env, self.keeps_info, self.num_envs, self.metadata = env, keeps_info, env.num_envs, {}
        self.single_observation_space, self.single_action_space = env.single_observation_space, env.single_action_space

    def reset(self, **keywords):
        return self.env.reset(**keywords)

    def step(self, actions):
        *parts, info = self.env.step(actions)
        return *parts, info if self.keeps_info else {}


def play(manager, env, steps=30, actions=np.ones(2, int), **options):  # noqa: B008
    buffer = manager.create("b", fields(env), capacity=500, episodic=True)
    recorder = record(env, buffer, **options)
    recorder.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, _ = recorder.step(actions)
        if recorder._mode is AutoresetMode.DISABLED and (ended := np.asarray(terminated | truncated)).any():
            recorder.reset(options={"reset_mask": ended})
    recorder.writer.close()
    return buffer


def assert_recorded(buffer, mode):
    rows = assert_true_steps(buffer)
    assert rows["terminated"].sum() >= 4
    assert (rows.size == 60) == (mode is not AutoresetMode.NEXT_STEP)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wrap", [Tensors, Simulator, DictInfoToList])
def test_tensors_and_lists_of_infos(manager, mode, wrap):
    actions = np.ones(2, int) if wrap is DictInfoToList else torch.ones(2, dtype=torch.int64)
    assert_recorded(play(manager, wrap(counters(mode)), actions=actions), mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("other", MODES)
def test_metadata_that_a_later_environment_has_overwritten_is_not_trusted(manager, mode, other):
    env = counters(mode)
    env.metadata = {"autoreset_mode": other}
    assert_recorded(play(manager, VectorWrapper(env)), mode)


def test_two_atari_environments_keep_their_own_modes(manager):
    import ale_py

    gym.register_envs(ale_py)
    envs = [gym.make_vec("ALE/Pong-v5", 1, autoreset_mode=mode) for mode in ("SameStep", "NextStep")]
    buffer = manager.create("b", fields(envs[0]), capacity=4, episodic=True)
    assert [record(env, buffer)._mode.value for env in envs] == ["SameStep", "NextStep"]


def test_a_wrapper_that_resets_in_its_own_way_is_believed(manager):
    class Resetting(VectorWrapper):
        def step(self, actions):
            obs, reward, terminated, truncated, _ = self.env.step(actions)
            final, ended = {"at": obs["at"].copy(), "pair": (obs["pair"][0].copy(),)}, terminated | truncated
            if ended.any():
                obs, _ = self.env.reset(options={"reset_mask": ended})
            return obs, reward, terminated, truncated, {"final_obs": final}

    env = Resetting(counters(AutoresetMode.DISABLED))
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    assert_recorded(play(manager, env), AutoresetMode.SAME_STEP)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("spell", [lambda mode: mode, lambda mode: mode.value, lambda mode: mode.name.lower()])
def test_a_mode_can_be_given(manager, caplog, mode, spell):
    assert_recorded(play(manager, Nameless(counters(mode)), autoreset=spell(mode)), mode)
    assert not caplog.records


def test_without_a_mode_it_warns_and_assumes_the_next_step(manager, caplog):
    assert_recorded(play(manager, Nameless(counters(AutoresetMode.NEXT_STEP))), AutoresetMode.NEXT_STEP)
    assert "Nameless names no autoreset mode" in caplog.text


@pytest.mark.parametrize(
    ("mode", "keeps_info", "given", "finding"),
    [
        (AutoresetMode.SAME_STEP, True, None, "another last observation"),
        (AutoresetMode.SAME_STEP, True, "next_step", "another last observation"),
        (AutoresetMode.SAME_STEP, False, None, "had a reward"),
        (AutoresetMode.SAME_STEP, False, "same_step", 'no "final_obs"'),
        (AutoresetMode.NEXT_STEP, True, "same_step", 'no "final_obs"'),
    ],
)
def test_a_step_that_contradicts_the_mode_is_refused(manager, mode, keeps_info, given, finding):
    with pytest.raises(sr.InvalidInput, match=f"{finding}.*autoreset="):
        play(manager, Nameless(counters(mode), keeps_info), autoreset=given)
    assert len(sr.attach(f"{manager.name}/b")) == (2 if finding == "had a reward" else 0)


def test_an_environment_that_resets_itself_though_said_not_to_is_refused(manager):
    env = counters(AutoresetMode.NEXT_STEP)
    recorder = record(env, manager.create("b", fields(env), capacity=99, episodic=True), autoreset="disabled")
    recorder.reset(seed=0)
    with pytest.raises(sr.InvalidInput, match="went on without a reset"):
        [recorder.step(np.ones(2, int)) for _ in range(30)]


@pytest.mark.filterwarnings("ignore:.*missing `autoreset_mode`")
def test_a_wrapper_that_would_leave_last_observations_unchanged_is_refused(manager):
    env = Nameless(counters(AutoresetMode.SAME_STEP))
    env.observation_space = env.env.observation_space
    with pytest.raises(sr.InvalidInput, match="TransformObservation changes observations"):
        play(manager, Tensors(TransformObservation(env, lambda obs: obs)), autoreset="same_step")


def test_a_bad_mode_is_refused(manager):
    buffer = manager.create("b", fields(Counter()), capacity=9, episodic=True)
    with pytest.raises(sr.InvalidInput, match='"same_step"'):
        record(counters(MODES[0]), buffer, autoreset="same")
    with pytest.raises(sr.InvalidInput, match="single one"):
        record(Counter(), buffer, autoreset="same_step")


@pytest.mark.parametrize("copies", [None, 2])
def test_supersuit(manager, copies):
    def make():
        env = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(max_cycles=4))
        return supersuit.concat_vec_envs_v1(env, copies, base_class="gymnasium") if copies else env

    env = make()
    actions = np.ones(env.num_envs, int)
    buffer = play(manager, env, 8, actions, autoreset="same_step")
    twin = simple_spread_v4.parallel_env(max_cycles=4)
    seen = [twin.reset(seed=0)[0]] + [twin.step(dict.fromkeys(twin.agents, 1))[0] for _ in range(4)]
    episodes = buffer.reader(sr.Episodes()).take(2 * env.num_envs, timeout=0)
    assert episodes["mask"].shape == (2 * env.num_envs, 4)
    assert np.array_equal(episodes["next_obs"][0], [each["agent_0"] for each in seen[1:]])
    with sr.Manager() as other, pytest.raises(sr.InvalidInput, match="another last observation"):
        play(other, make(), 8, actions)


@pytest.mark.parametrize("padding", ["repeat", "zeros"])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_an_expert_gets_the_stacks_that_a_learner_will(manager, mode, padding):
    env, seen = counters(mode) if mode else Counter(), []
    buffer = manager.create("b", fields(env), capacity=60, episodic=True)

    def expert(obs):
        assert obs["pair"][0].shape == obs["at"].shape[:-1] == ((2, 3) if mode else (3,))
        seen.extend(obs["at"].reshape(-1, 3, 2).tolist())
        return np.ones(2, int) if mode else 1

    fill(env, buffer, expert, frame_stack=3, stack_padding=padding, progress=False)
    reader = buffer.reader(sr.Transitions(frame_stack=3, stack_padding=padding))
    stacks = reader.read(reader.ids())["obs/at"].tolist()
    assert len(stacks) > 40
    assert all(stack in seen for stack in stacks)


def test_fill_explores_in_tensors(manager):
    env = Tensors(counters(AutoresetMode.SAME_STEP))
    buffer = manager.create("b", fields(env), capacity=100, episodic=True)
    fill(env, buffer, lambda _: torch.ones(2, dtype=torch.int64), epsilon=0.5, seed=0, progress=False)
    assert set(assert_true_steps(buffer)["action"]) == {-1, 0, 1}


class TwoAims(gym.Env):
    observation_space = spaces.Dict(at=spaces.Discrete(2), sensors=spaces.Box(-1, 1, (0,)))
    action_space, reward_space = spaces.Discrete(2), spaces.Box(-9, 9, (2,))

    def reset(self, *, seed=None, options=None):
        return {"at": 0, "sensors": np.zeros(0, "f4")}, {}

    def step(self, action):
        return {"at": 1, "sensors": np.zeros(0, "f4")}, np.float32([1, -2]), True, False, {}


class Summing(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward.sum(), *rest


@pytest.mark.parametrize(
    ("wrap", "reward"),
    [
        (lambda env: gym.wrappers.TimeLimit(env, 5), [1, -2]),
        (Summing, -1),
        (lambda env: gym.wrappers.TransformReward(env, np.sum), -1),
    ],
)
def test_rewards_are_vectors_unless_a_wrapper_may_have_changed_that(manager, wrap, reward):
    env = wrap(TwoAims())
    buffer = manager.create("b", fields(env), capacity=9, episodic=True)
    env = record(env, buffer)
    env.reset()
    env.step(0)
    batch = buffer.reader(sr.Transitions(2)).sample(1)
    assert (batch["reward"].tolist(), batch["next_obs/sensors"].shape) == ([reward], (1, 0))


def test_a_space_that_is_refused_is_named():
    env = Counter()
    env.observation_space = spaces.Dict(arm=spaces.Tuple([spaces.Discrete(2), spaces.OneOf([spaces.Discrete(2)])]))
    with pytest.raises(sr.InvalidInput, match='"obs/arm/1" is a OneOf space'):
        fields(env)
