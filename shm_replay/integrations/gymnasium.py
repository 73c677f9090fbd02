"""Gymnasium: fields from spaces, recording an environment's steps, and filling a buffer from a policy."""

import copy
import math
from collections.abc import Callable
from typing import Any, Literal, overload

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from shm_replay.errors import InvalidInput
from shm_replay.integrations._autoreset import as_arrays, as_mode, put
from shm_replay.integrations._recorders import Extras, Recorder, VectorRecorder, ended_in
from shm_replay.integrations._spaces import field_for, has_varying
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.schema.fields import Field, Node
from shm_replay.replay.schema.paths import nest, walk
from shm_replay.replay.schema.values import Array, Shape, snapshot
from shm_replay.replay.windows import Window

__all__ = ["fields", "fill", "record"]

AnyEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]
Autoreset = AutoresetMode | str | None


def _check_is_env(env: object) -> None:
    if not isinstance(env, gym.Env | VectorEnv):
        raise InvalidInput(f"expected a Gymnasium environment, such as gymnasium.make(...) returns, but got {env!r}.")


def _spaces_of(env: AnyEnv) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """Of one environment's observations and actions."""
    _check_is_env(env)
    if isinstance(env, VectorEnv) and hasattr(env, "single_observation_space"):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space  # SuperSuit's vector environments have only these, unbatched


def _passes_rewards_on(wrapper: Any) -> bool:
    owner = next(kind for kind in type(wrapper).__mro__ if "step" in vars(kind))
    return owner.__module__.startswith("gymnasium.") and "Reward" not in owner.__name__


def _reward_shape(env: Any) -> Shape:
    """A wrapper that may have made one number of a vector, as a scalariser does, hides the space within it."""
    while isinstance(env, gym.Wrapper | VectorWrapper) and not hasattr(env, "reward_space"):
        if not (isinstance(env, Recorder | VectorRecorder) or _passes_rewards_on(env)):
            return ()
        env = env.env
    space = getattr(env, "single_reward_space", None) or getattr(env, "reward_space", None)
    shape: Shape = getattr(space, "shape", None) or ()
    return shape if math.prod(shape) > 1 else ()


def fields(env: AnyEnv, *, compress: Literal["lz4", "jpeg"] | None = None) -> dict[str, Node]:
    """`obs` (with next=True), `action` and `reward` for one step of an environment. Use with episodic=True.

    env: a single or vector environment.
    compress: for the observation's arrays of 256 bytes or more; "jpeg" only for those that are uint8 images.
    """
    observations, actions = _spaces_of(env)
    return {
        "obs": field_for(observations, "obs", next=True, compress=compress),
        "action": field_for(actions, "action"),
        "reward": Field("float32", _reward_shape(env)),
    }


@overload
def record(
    env: gym.Env[Any, Any], buffer: Buffer, *, extras: Extras | None = None, autoreset: Autoreset = None
) -> Recorder: ...
@overload
def record(
    env: VectorEnv[Any, Any, Any], buffer: Buffer, *, extras: Extras | None = None, autoreset: Autoreset = None
) -> VectorRecorder: ...
def record(
    env: AnyEnv, buffer: Buffer, *, extras: Extras | None = None, autoreset: Autoreset = None
) -> Recorder | VectorRecorder:
    """Wrap a single or vector environment so that every step is stored. A reset cuts an unfinished episode.

    The wrapper has `writer`, and `ids`: what the last step was stored as. Closing it closes the writer.

    env: it may return tensors, and its infos may be a list.
    buffer: an episodic one, with the fields that `fields` gives.
    extras: called with the environment before each step; returns the buffer's other fields.
    autoreset: "next_step", "same_step" or "disabled", for a vector environment that does not name its mode.
    """
    if not isinstance(buffer, Buffer):
        raise InvalidInput(f"record() takes a Buffer, from Manager.create or sr.attach, but got {buffer!r}.")
    if not buffer.episodic:
        raise InvalidInput(f"recording needs episodes: create {buffer.address} with fields(env) and episodic=True.")
    if isinstance(env, VectorEnv):
        return VectorRecorder(env, buffer, extras, None if autoreset is None else as_mode(autoreset))
    _check_is_env(env)
    if autoreset is not None:
        raise InvalidInput(f"autoreset is for vector environments, but {type(env).__name__} is a single one. Drop it.")
    return Recorder(env, buffer, extras)


def _explore(env: AnyEnv, action: Any, space: spaces.Space[Any], epsilon: float, rng: np.random.Generator) -> Any:
    if not isinstance(env, VectorEnv):
        if rng.random() >= epsilon:
            return action
        return action.new_tensor(space.sample()) if hasattr(action, "new_tensor") else space.sample()
    chosen = np.flatnonzero(rng.random(env.num_envs) < epsilon)
    if len(chosen) and has_varying(space):  # a tuple with a value for each environment cannot be changed in place
        each = list(iterate(env.action_space, action))
        for index in chosen:
            each[index] = space.sample()
        empty: Any = create_empty_array(space, env.num_envs)
        return concatenate(space, each, empty)
    if len(chosen):
        keeps_type = isinstance(space, spaces.Dict | spaces.Tuple) or hasattr(action, "new_tensor")
        action = snapshot(action) if keeps_type else np.array(action)
        for index in chosen:
            put(action, int(index), space.sample())
    return action


class _Stacks:
    """The newest frames of each environment, as a window with these options gives them."""

    def __init__(self, window: Window, is_vector: bool) -> None:
        self._frames, self._pads_with_zeros = window.frame_stack or 1, window.stack_padding == "zeros"
        self._is_vector = is_vector
        self._stacks: dict[Any, Array] = {}

    def after(self, obs: Any, is_first: Array) -> Any:
        for path, frame in walk({"obs": as_arrays(obs)}):
            newest = frame[:, None] if self._is_vector else frame[None, None]
            padded = np.repeat(np.zeros_like(newest) if self._pads_with_zeros else newest, self._frames, axis=1)
            stack = np.concatenate([self._stacks.get(path, padded)[:, 1:], newest], axis=1)
            stack[is_first, :-1] = padded[is_first, :-1]
            self._stacks[path] = stack
        shown = {path: (stack if self._is_vector else stack[0]).copy() for path, stack in self._stacks.items()}
        return nest(shown.items())["obs"]


def fill(
    env: AnyEnv,
    buffer: Buffer,
    policy: Callable[[Any], Any],
    *,
    epsilon: float = 0.01,
    seed: int | None = None,
    extras: Extras | None = None,
    progress: bool = True,
    autoreset: Autoreset = None,
    frame_stack: int | None = None,
    stack_padding: Literal["repeat", "zeros"] = "repeat",
    drop_last: bool = False,
) -> int:
    """Run `policy(obs)`, epsilon-greedy, until the buffer is full. Returns the number of steps stored.

    The environment is left open.

    env, buffer, extras, autoreset: as for `record`.
    policy: gives the action for an observation, or the actions for a vector environment's.
    epsilon: the chance of a random action instead.
    seed: of the environment and of those chances.
    progress: show a bar.
    frame_stack, stack_padding: the policy gets stacks, in numpy, as such a window has them. Single frames are stored.
    drop_last: remove each environment's unfinished last episode. Otherwise it is cut, so `Episodes` does not draw it.
    """
    epsilon, drop_last = options.real(epsilon, "epsilon", 0, 1), options.flag(drop_last, "drop_last")
    stacks = _Stacks(Window(frame_stack=frame_stack, stack_padding=stack_padding), isinstance(env, VectorEnv))
    if frame_stack and has_varying(_spaces_of(env)[0]):
        raise InvalidInput("fill() cannot stack observations of any length. Keep the last few in the policy.")
    recorder = record(env, buffer, extras=extras, autoreset=autoreset)
    rng = np.random.default_rng(seed)
    space = copy.deepcopy(_spaces_of(env)[1])
    space.seed(int(rng.integers(2**31)))
    steps = 0
    with recorder.writer, progress_bar("filling", buffer.capacity - len(buffer), progress) as advance:
        obs, _ = recorder.reset(seed=seed)
        is_first = np.ones(np.size(recorder.ids), bool)
        unfinished = np.full(len(is_first), -1)  # each environment's newest step, if its episode is
        while not buffer.full:
            action = policy(stacks.after(obs, is_first) if frame_stack else obs)
            obs, _, terminated, truncated, _ = recorder.step(_explore(env, action, space, epsilon, rng))
            is_stored = np.ravel(recorder.ids) >= 0
            steps += int(is_stored.sum())
            advance(int(is_stored.sum()))
            is_first = ended = ended_in(terminated, truncated)
            unfinished = np.where(ended, -1, np.ravel(recorder.ids))
            if isinstance(recorder, Recorder):
                obs = recorder.reset()[0] if ended[0] else obs
            elif recorder._mode is AutoresetMode.NEXT_STEP:
                is_first = ~is_stored
            elif recorder._mode is AutoresetMode.DISABLED and ended.any():
                obs, _ = recorder.reset(options={"reset_mask": ended})
        if drop_last:  # before the writer closes, when the cut would take a slot from the oldest episode
            steps -= buffer.remove(unfinished, episodes=True)
    return steps
