"""An R2D2-style recurrent DQN in PyTorch. Run it with `shm-replay run configs/recurrent.yaml`.

Samplers store their recurrent state with each step. The learner starts each replayed sequence from the stored state,
refreshes it over a few steps of burn-in, and learns from the rest. Most sequences do not reach back to the first
symbol, and know it only through the stored state. So that those do not go stale, the learner writes back the states
that it has just computed.
"""

import copy
from contextlib import closing, suppress
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.gymnasium import record
from shm_replay.integrations.torch import ModuleWeights, to_tensors
from shm_replay.launch import Context
from shm_replay.recipes import sequence_priority

POLICY = "policy_0"
SYMBOLS, EPISODE_STEPS, QUESTION_EVERY = 4, 40, 5
HIDDEN = 32  # the shape of `state` in the config
BURN_IN, LENGTH, N_STEP, GAMMA = 4, 12, 3, 0.8
STRIDE = 6  # `starts` in the config, so that sequences overlap by half
WINDOW = sr.Sequences(LENGTH, burn_in=BURN_IN, stride=STRIDE, first_only="state", time_major=True, step_ids=True)

Array = np.ndarray[Any, Any]


class Recall(gym.Env[Array, int]):
    """Each step shows a random symbol. Every fifth asks for the episode's first, and pays 1 for the right answer.

    What a question shows is independent of its answer, so any policy without memory is right 1 time in 4 on average.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (SYMBOLS + 2,))  # the symbol, "is first" and "is a question"
        self.action_space = gym.spaces.Discrete(SYMBOLS)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self.symbols = self.np_random.integers(SYMBOLS, size=EPISODE_STEPS + 1)
        return self.observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = float(self.is_question() and action == self.symbols[0])
        self.time += 1
        return self.observe(), reward, self.time == EPISODE_STEPS, False, {}

    def is_question(self) -> bool:
        return self.time % QUESTION_EVERY == QUESTION_EVERY - 1

    def observe(self) -> Array:
        obs = np.zeros(SYMBOLS + 2, np.float32)
        obs[self.symbols[self.time]], obs[-2], obs[-1] = 1, self.time == 0, self.is_question()
        return obs


if "Recall-v0" not in gym.registry:
    gym.register("Recall-v0", Recall)


def make_games(games: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    return gym.vector.SyncVectorEnv([Recall] * games, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.GRUCell(SYMBOLS + 2, HIDDEN)
        self.head = nn.Sequential(nn.Linear(HIDDEN, 64), nn.ReLU(), nn.Linear(64, SYMBOLS))

    @torch.no_grad()
    def act(self, obs: Array, state: Tensor) -> tuple[Array, Tensor]:
        """The greedy actions, and the state after seeing `obs`."""
        state = self.memory(torch.from_numpy(obs), state)
        return self.head(state).argmax(dim=1).numpy(), state

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Q-values for the LENGTH steps after the burn-in and for one more, and the state after seeing each."""
        state = batch["state"]
        with torch.no_grad():
            for obs, is_real in zip(batch["obs"][:BURN_IN], batch["mask"][:BURN_IN], strict=True):
                # Before an episode's start the burn-in is padding, which must leave the state alone.
                state = torch.where(is_real.unsqueeze(1), self.memory(obs, state), state)
        states = []
        for obs in (batch["obs"][BURN_IN], *batch["next_obs"][BURN_IN:]):
            state = self.memory(obs, state)
            states.append(state)
        return self.head(after := torch.stack(states)), after


def collect(context: Context, games: int = 16, epsilon: float = 0.3) -> None:
    """A sampler: play with the newest weights, and store each step with the state from before it."""
    rng = np.random.default_rng(context.seed)
    epsilon **= 1 + 3 * context.index / max(context.count - 1, 1)  # each sampler explores less than the last
    network, state = Network(), torch.zeros(games, HIDDEN)
    weights = ModuleWeights(context.weights[POLICY], network)
    weights.wait()

    with closing(record(make_games(games), context.buffers[POLICY], extras=lambda _: {"state": state.numpy()})) as env:
        obs, _ = env.reset(seed=context.seed)
        while not context.stopping:
            weights.pull()
            greedy, next_state = network.act(obs, state)
            action = np.where(rng.random(games) < epsilon, rng.integers(SYMBOLS, size=games), greedy)
            obs, _, terminated, truncated, _ = env.step(action)
            state = next_state
            state[torch.from_numpy(terminated | truncated)] = 0


def td_errors(q: Tensor, target: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """Double DQN errors as (time, batch), 0 on padding. Returns span N_STEP steps, or as many as the sequence has."""
    action, reward, terminated, mask = (batch[name][BURN_IN:] for name in ("action", "reward", "terminated", "mask"))
    with torch.no_grad():
        next_value = target(batch)[0][1:].gather(2, q[1:].argmax(dim=2, keepdim=True)).squeeze(2)
        discount = GAMMA * ~terminated
        returns = reward + discount * next_value
        for _ in range(N_STEP - 1):  # each pass looks one step further ahead
            returns[:-1] = reward[:-1] + discount[:-1] * torch.where(mask[1:], returns[1:], next_value[:-1])
    return (returns - q[:-1].gather(2, action.unsqueeze(2)).squeeze(2)) * mask


def refresh(reader: sr.Reader, batch: dict[str, Tensor], states: Tensor) -> None:
    """The state after one step is what the next step stores. Padding has the id -1, and is passed over."""
    reader.annotate(batch["step_ids"][BURN_IN + 1 :], state=states[: LENGTH - 1])


def evaluate(network: Network, episodes: int, rng: np.random.Generator) -> float:
    """The share of questions that the greedy policy answers correctly, in fresh episodes."""
    with closing(make_games(episodes)) as env:
        obs, _ = env.reset(seed=int(rng.integers(2**31)))
        state, correct = torch.zeros(episodes, HIDDEN), 0.0
        for _ in range(EPISODE_STEPS):
            action, state = network.act(obs, state)
            obs, reward, *_ = env.step(action)
            correct += reward.mean()
    return float(correct) / (EPISODE_STEPS // QUESTION_EVERY)


def learn(context: Context, solved: float = 0.99, batch_size: int = 64, learning_rate: float = 3e-3) -> None:
    """The learner: replay sequences by priority, until a share `solved` of the answers is right or the run stops."""
    rng = np.random.default_rng(context.seed)
    torch.manual_seed(context.seed)
    network = Network()
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    reader = context.buffers[POLICY].reader(WINDOW, seed=context.seed, normalize="batch")
    weights = ModuleWeights(context.weights[POLICY], network)

    with suppress(sr.Closed):  # raised if the run stops while sample() is waiting
        for step in count():
            if step % 25 == 0:
                weights.publish()
                target.load_state_dict(network.state_dict())
            if step % 100 == 0:
                context.report(correct=(correct := evaluate(network, 200, rng)))
                if correct >= solved:
                    context.stop("solved")
                    break
            if context.stopping:
                break
            batch = to_tensors(reader.sample(batch_size, beta=0.6))
            q, states = network(batch)
            errors = td_errors(q, target, batch)
            loss = (batch.weights * errors**2).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 10)
            optimizer.step()
            priorities = sequence_priority(errors.detach(), batch["mask"][BURN_IN:], eta=0.9, time_major=True)
            reader.update_priorities(batch.ids, priorities)
            refresh(reader, batch, states)

    print(f"correct answers: {evaluate(network, 1000, rng):.1%} (without memory: {1 / SYMBOLS:.0%})")
