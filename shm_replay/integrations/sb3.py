"""Stable-Baselines3: a replay buffer whose transitions are in a run, where the command line can see them."""

import copy
import copyreg
import inspect
import pickle
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any, SupportsIndex

import numpy as np
from gymnasium import spaces

from shm_replay.errors import Damaged, InvalidInput
from shm_replay.extras import importing
from shm_replay.integrations._sb3_arrays import ReadOnlyDict, read_only, refuse_edit
from shm_replay.integrations._sb3_storage import EmptySlot, Storage, name_of_run
from shm_replay.integrations._spaces import field_for, has_varying
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import cut_streams
from shm_replay.replay.manager import Manager
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape
from shm_replay.replay.write.writer import Writer

with importing("sb3"):
    import torch
    from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
    from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
    from stable_baselines3.common.vec_env import VecNormalize

__all__ = ["SharedReplayBuffer"]

_PICKLE_VERSION = 1
_NOT_PICKLED = {"_storage", "_run", "_expected", "_keys", "_fields", "_obs_fields", "_no_timeouts"}
_FLAG = Field("bool")
_CPU = torch.device("cpu")
_Observation = Array | dict[str, Array]

# SB3 says this of every buffer class but its own. Of this one it is untrue.
warnings.filterwarnings("ignore", r"`n_steps=\d+` is ignored because a custom .* \(`SharedReplayBuffer`\)")


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _calling_model(method: str) -> OffPolicyAlgorithm | None:
    """The algorithm in whose method of this name we are. SB3 tells a buffer class neither n_steps nor gamma."""
    owners = (frame.f_locals.get("self") for frame in _callers() if frame.f_code.co_name == method)
    return next((owner for owner in owners if isinstance(owner, OffPolicyAlgorithm)), None)


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


class SharedReplayBuffer(ReplayBuffer):
    """Pass it as `replay_buffer_class`. It stores what SB3's own buffers do, and draws the same batches from a seed.

    The keywords go in `replay_buffer_kwargs`.

    buffer_size, observation_space, action_space, device, n_envs, handle_timeout_termination: as in SB3, which passes
        them.
    optimize_memory_usage: is accepted, but saves nothing.
    run: a Manager, or the name of a run to make. By default it makes one called "sb3-...". The buffer is `RUN/replay`,
        or `replay_2` and so on if that is taken.
    n_steps, gamma: of the returns. By default the model's, and 1 and 0.99 in a buffer that you make yourself.
    observations, next_observations, actions, rewards, dones, timeouts: as in SB3, but read-only, since other processes
        may be reading. PyTorch ignores that in a tensor made from one, so copy first. The last two are computed from
        the whole buffer at each access.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        run: Manager | str | None = None,
        n_steps: int | None = None,
        gamma: float | None = None,
    ) -> None:
        self._storage: Storage | None = None
        self._expected: list[bytes] = []  # the last next_obs
        steps = max(options.whole(buffer_size, "buffer_size", 0) // options.whole(n_envs, "n_envs", 1), 1)
        # Not ReplayBuffer's, which would make the arrays.
        BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self._lay_out()
        self._configure(_calling_model("_setup_model"), run, n_steps, gamma)
        # A loaded model may only be asked to predict, perhaps while its run is still training.
        if not any(frame.f_code is OffPolicyAlgorithm.load.__code__ for frame in _callers()):
            self._open()

    def _lay_out(self) -> None:
        space = self.observation_space
        self._keys = list(space.spaces) if isinstance(space, spaces.Dict) else None
        if has_varying(space):
            raise InvalidInput(f"Stable-Baselines3 needs observations of a fixed shape, but got {space}. Pad them.")
        obs: Any = field_for(space, "obs")
        self._obs_fields: list[Field] = list(obs.values()) if self._keys else [obs]
        if not all(isinstance(field, Field) for field in self._obs_fields):
            raise InvalidInput(f"Stable-Baselines3 takes no nested spaces, but got {space}. Flatten it.")
        dtype: Any = self._maybe_cast_dtype(self.action_space.dtype)
        action = Field(dtype, self.action_space.shape or ())
        # Not next=True: that leaves the newest step unreadable and takes a row an episode, and so SB3's draws
        # could not be repeated.
        self._fields = {"obs": obs, "action": action, "reward": Field("float32"), "next_obs": obs}
        self._no_timeouts = np.zeros(self.n_envs, bool)

    def _configure(
        self, model: OffPolicyAlgorithm | None, run: Manager | str | None, n_steps: int | None, gamma: float | None
    ) -> None:
        if n_steps is None:
            n_steps = model.n_steps if model else 1
        if gamma is None:
            gamma = model.gamma if model else 0.99
        self.n_steps, self.gamma = options.whole(n_steps, "n_steps", 1), options.real(gamma, "gamma", 0)
        self._run = run
        name = None if run is None else name_of_run(run)
        if model and isinstance(model.replay_buffer_kwargs.get("run"), Manager):  # which model.save() cannot pickle
            model.replay_buffer_kwargs = model.replay_buffer_kwargs | {"run": name}

    def _open(self) -> Storage:
        if self._storage is None or self._storage.is_void:
            self._storage = Storage.create(self._run, self._fields, self.buffer_size, self.n_envs)
        return self._storage

    @property
    def buffer(self) -> Buffer:
        """A new handle on the stored transitions, for reading and removing."""
        return copy.copy(self._open().buffer)

    def reset(self) -> None:
        """Drop every transition. The memory is given back until the next `add`."""
        storage, self._storage, self._expected = self._storage, None, []
        if storage:
            storage.remove()

    # Adding

    def _conform(self, value: Any, field: Field, name: str) -> Array:
        """Casts as SB3 does, by assignment."""
        array, shape = np.asarray(value, field.dtype, "C"), (self.n_envs, *field.shape)
        if array.shape == shape:
            return array
        is_flat_action = name == "action" and array.shape == (self.n_envs, self.action_dim)
        if not is_flat_action and _without_ones(array.shape) != _without_ones(shape):
            raise InvalidInput(
                f'add() got "{name}" of shape {array.shape}, but with n_envs={self.n_envs} this buffer takes {shape}. '
                "A loaded buffer needs the spaces and the number of environments that it was saved with."
            )
        return array.reshape(shape)

    def _conform_obs(self, obs: Any, name: str) -> list[Array]:
        if self._keys is None:
            return [self._conform(obs, self._obs_fields[0], name)]
        return [self._conform(obs[key], field, name) for key, field in zip(self._keys, self._obs_fields, strict=True)]

    def add(
        self,
        obs: _Observation,
        next_obs: _Observation,
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        now, then = self._conform_obs(obs, "obs"), self._conform_obs(next_obs, "next_obs")
        action = self._conform(action, self._fields["action"], "action")
        reward = self._conform(reward, self._fields["reward"], "reward")
        terminated = self._conform(done, _FLAG, "done")
        truncated = self._no_timeouts
        timeouts = [info.get("TimeLimit.truncated", False) for info in infos] if self.handle_timeout_termination else ()
        if any(timeouts):
            truncated = self._conform(timeouts, _FLAG, "infos")
            terminated = terminated & ~truncated
        writer = self._open().writer
        if self._expected and [array.tobytes() for array in now] != self._expected:
            self._cut_at_gaps(writer, now)
        keys = self._keys
        writer.add(
            obs=dict(zip(keys, now, strict=True)) if keys else now[0],
            action=action,
            reward=reward,
            next_obs=dict(zip(keys, then, strict=True)) if keys else then[0],
            terminated=terminated,
            truncated=truncated,
        )
        self._expected = [array.tobytes() for array in then]

    def _cut_at_gaps(self, writer: Writer, obs: list[Array]) -> None:
        """SB3 resets environments without telling its buffer, as in a second learn(). No return may span that."""
        differs = np.zeros(self.n_envs, bool)
        for array, expected in zip(obs, self._expected, strict=True):
            if expected:  # else its Box is empty
                rows = np.dtype((np.void, len(expected) // self.n_envs))
                differs |= np.frombuffer(array, rows) != np.frombuffer(expected, rows)
        cut_streams(writer, differs)

    # Sampling

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        if not (size := self.size()):
            raise InvalidInput("sample() needs a transition, but the buffer is empty. Add one first.")
        storage = self._open()
        while True:
            try:
                if storage.has_holes():  # SB3's way of drawing needs every place to be filled
                    return self._samples_at(storage, storage.draw_slots(batch_size), env, has_holes=True)
                if self.optimize_memory_usage:  # SB3 then skips a step
                    return super().sample(batch_size, env)
                return self._get_samples(np.random.randint(0, size, size=batch_size), env)
            except EmptySlot:
                if not storage.has_holes():  # else a row was removed just now
                    raise

    def _get_samples(self, batch_inds: Array, env: VecNormalize | None = None) -> Any:
        storage, n_envs = self._open(), self.n_envs
        slots = batch_inds
        if n_envs > 1:  # as SB3 draws them. A choice among one takes nothing from numpy's stream.
            slots = batch_inds * n_envs + np.random.randint(0, n_envs, size=len(batch_inds))
        return self._samples_at(storage, slots, env, has_holes=False)

    def _samples_at(self, storage: Storage, slots: Array, env: VecNormalize | None, *, has_holes: bool) -> Any:
        discounts = None
        if self.n_steps == 1:
            first = last = storage.read("whole", slots)
            rewards = self._normalize_reward(first["reward"].reshape(-1, 1), env)
        else:
            rewards, discounts, last_slots = self._returns(storage, slots, env, has_holes)
            first, last = storage.read("first", slots), storage.read("last", last_slots)
        if not has_holes:
            storage.count_draw(first)
        kind: Any = DictReplayBufferSamples if self._keys else ReplayBufferSamples
        return kind(
            observations=self._obs_tensors(first["obs"], env),
            actions=self._tensor(first["action"].reshape(-1, self.action_dim)),
            next_observations=self._obs_tensors(last["next_obs"], env),
            dones=self._tensor(last["terminated"].astype(np.float32).reshape(-1, 1)),
            rewards=self._tensor(rewards),
            discounts=None if discounts is None else self._tensor(discounts),
        )

    def _returns(
        self, storage: Storage, slots: Array, env: VecNormalize | None, has_holes: bool
    ) -> tuple[Array, Array, Array]:
        """The n-step returns, their discounts, and the slots of their last steps.

        No window would do: VecNormalize clips each reward before the sum, and SB3 also draws the newest steps.
        """
        n_envs, capacity, steps = self.n_envs, self.buffer_size * self.n_envs, np.arange(self.n_steps)
        each = (slots[:, None] + steps * n_envs) % capacity
        ends = storage.ends(each)
        ends[:, -1] = True
        if has_holes:
            ends[:, :-1] |= ~storage.is_stored(each[:, 1:])
        last = ends.argmax(axis=1, keepdims=True)
        rewards = self._normalize_reward(storage.column("reward")[each], env)
        # In float32 and in SB3's order, so that the sums round alike.
        returns = (rewards * self.gamma ** steps.astype(np.float32) * (steps <= last)).sum(axis=1, keepdims=True)
        return returns, self.gamma ** (last + 1).astype(np.float32), (slots + last[:, 0] * n_envs) % capacity

    def _tensor(self, array: Array) -> torch.Tensor:
        """Without a copy, as a batch is ours alone."""
        tensor = torch.from_numpy(array)
        return tensor if self.device == _CPU else tensor.to(self.device)

    def _obs_tensors(self, obs: Any, env: VecNormalize | None) -> Any:
        shape: Any = self.obs_shape
        if self._keys is None:
            normalized: Any = self._normalize_obs(obs.reshape(len(obs), *shape), env)
            return self._tensor(normalized)
        normalized = self._normalize_obs({key: obs[key].reshape(len(obs[key]), *shape[key]) for key in self._keys}, env)
        return {key: self._tensor(array) for key, array in normalized.items()}

    # What SB3's own buffers have as attributes

    def _progress(self) -> tuple[int, int]:
        return (0, 0) if self._storage is None or self._storage.is_void else self._storage.progress()

    def size(self) -> int:
        return self._progress()[1] // self.n_envs

    @property
    def pos(self) -> int:
        """Where the next step goes, as in SB3."""
        return self._progress()[0] // self.n_envs

    @pos.setter
    def pos(self, value: int) -> None:
        self._refuse_change("pos", value)

    @property
    def full(self) -> bool:
        """Whether `pos` has come round, as in SB3."""
        return self.size() == self.buffer_size

    @full.setter
    def full(self, value: bool) -> None:
        self._refuse_change("full", value)

    def _refuse_change(self, name: str, value: int) -> None:
        if value != (getattr(self, name) if self._storage else 0):
            raise InvalidInput(f"{name} follows from what is stored, and cannot be set. To empty it, call reset().")

    def _view(self, name: str, shape: Any = ()) -> Any:
        if isinstance(shape, dict):
            return ReadOnlyDict({key: self._view(f"{name}/{key}", each) for key, each in shape.items()})
        return read_only(self._open().column(name).reshape(self.buffer_size, self.n_envs, *shape))

    def _dones(self) -> Any:
        dones = (self._view("terminated") | self._view("truncated")).astype(np.float32)
        # With optimize_memory_usage, learn() marks the last step as done, lest a reset replace its next_obs.
        # Here none can, so that one edit is let fall.
        is_for_learn = any(frame.f_code is OffPolicyAlgorithm._setup_learn.__code__ for frame in _callers())
        return dones if is_for_learn else read_only(dones)

    observations: Any = property(lambda self: self._view("obs", self.obs_shape), refuse_edit)
    next_observations: Any = property(lambda self: self._view("next_obs", self.obs_shape), refuse_edit)
    actions: Any = property(lambda self: self._view("action", (self.action_dim,)), refuse_edit)
    rewards: Any = property(lambda self: self._view("reward"), refuse_edit)
    dones: Any = property(_dones, refuse_edit)
    timeouts: Any = property(lambda self: read_only(self._view("truncated").astype(np.float32)), refuse_edit)

    # Pickling, which is how SB3 saves a buffer

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        state = {"version": _PICKLE_VERSION, "attributes": attributes, "checkpoint": None}
        if self._storage and not self._storage.is_void:
            file = self._storage.checkpoint()
            # From protocol 5, which SB3 uses, the bytes go from file to file without a copy in between.
            state["checkpoint"] = pickle.PickleBuffer(file) if int(protocol) >= 5 else file[:]
            state["writers"] = self._storage.writers
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise Damaged(
                f"this replay buffer was saved in version {state['version']!r} of its format, but this shm_replay "
                f"reads version {_PICKLE_VERSION}. Upgrade shm_replay."
            )
        vars(self).update(state["attributes"], _storage=None, _run=None, _expected=[])
        self._lay_out()
        if model := _calling_model("load_replay_buffer"):
            given = model.replay_buffer_kwargs
            self._configure(model, given.get("run"), given.get("n_steps"), given.get("gamma"))
            if isinstance(replaced := model.replay_buffer, SharedReplayBuffer) and not replaced.size():
                replaced.reset()  # frees its name, and its memory for ours
        if state["checkpoint"] is not None:
            self._storage = Storage.load(self._run, state["checkpoint"], self.n_envs, state["writers"])
