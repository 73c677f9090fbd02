"""QMIX in PyTorch, on mpe2's simple_spread. Run it with `shm-replay run configs/qmix.yaml`.

Three agents are to cover three landmarks without colliding. They share one recurrent Q-network, and each acts on its
own observations. In training, a mixer that sees the whole state joins their values into the team's.

One row is one episode, so the "steps" in the progress lines are episodes. The config's rate limit ties the learner's
draws to new episodes, so a busy machine learns the same, only later.
"""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from mpe2 import simple_spread_v4  # type: ignore[import-untyped, unused-ignore]
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.torch import ModuleWeights, to_tensors
from shm_replay.launch import Context
from shm_replay.recipes import RecurrentReader, RecurrentWriter

POLICY = "policy_0"  # the buffer, its weights and its one policy
AGENTS, STEPS, OBS, STATE, ACTIONS = 3, 25, 18, 54, 5  # as in the config
HIDDEN, MIXED = 64, 32
GAMMA, LAMBDA = 0.9, 0.6

Array = np.ndarray[Any, Any]


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(OBS, HIDDEN), nn.ReLU())
        self.memory = nn.GRU(HIDDEN, HIDDEN)
        self.head = nn.Sequential(nn.Linear(2 * HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, ACTIONS))

    def forward(self, obs: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From (agent, time, episode, dim) to Q-values on the same axes, and the memory after the last step."""
        seen = self.encoder(obs.transpose(0, 1).flatten(1, 2))
        remembered, after = self.memory(seen, memory)
        q = self.head(torch.cat([seen, remembered], dim=-1))
        return q.unflatten(1, (AGENTS, -1)).transpose(0, 1), after


class Mixer(nn.Module):
    """The sum of the agents' values, as in VDN, plus a network of them whose positive weights come from the state."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Linear(STATE, (AGENTS + 2) * MIXED)
        self.value = nn.Sequential(nn.Linear(STATE, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        """From (agent, time, episode) and (time, episode, dim) to (time, episode)."""
        *first, bias, second = self.weights(state).chunk(AGENTS + 2, dim=-1)
        hidden = nn.functional.elu((q.unsqueeze(-1) * torch.stack(first).abs()).sum(dim=0) + bias)
        mixed: Tensor = q.sum(dim=0) + (hidden * second.abs()).mean(dim=-1) + self.value(state).squeeze(-1)
        return mixed


def make_games(games: int) -> list[Any]:
    return [simple_spread_v4.parallel_env(N=AGENTS, max_cycles=STEPS) for _ in range(games)]


@torch.no_grad()
def play(envs: list[Any], network: Network, epsilon: float, rng: np.random.Generator) -> dict[str, Array]:
    """One episode in each environment, as (time, episode, agent, dim)."""
    names, games = envs[0].possible_agents, len(envs)
    obs = np.zeros((STEPS + 1, games, AGENTS, OBS), np.float32)
    acts, rewards = np.zeros((STEPS, games, AGENTS), int), np.zeros((STEPS, games, AGENTS))
    for game, env in enumerate(envs):
        seen, _ = env.reset(seed=int(rng.integers(2**31)))
        obs[0, game] = [seen[name] for name in names]
    memory = None
    for t in range(STEPS):
        q, memory = network(torch.from_numpy(obs[t : t + 1]).permute(2, 0, 1, 3), memory)
        explores = rng.random((games, AGENTS)) < epsilon
        acts[t] = np.where(explores, rng.integers(ACTIONS, size=explores.shape), q[:, 0].argmax(dim=-1).T)
        for game, env in enumerate(envs):
            seen, earned, *_ = env.step(dict(zip(names, acts[t, game].tolist(), strict=True)))
            obs[t + 1, game], rewards[t, game] = [seen[name] for name in names], [earned[name] for name in names]
    dones_env = np.zeros((STEPS, games))
    dones_env[-1] = 1  # only the time limit ends an episode, so no agent is ever done
    return {
        "obs": obs,
        "share_obs": obs.reshape(STEPS + 1, games, STATE),  # which is what env.state() gives
        "acts": acts,
        "rewards": rewards,
        "dones": np.zeros_like(rewards),
        "dones_env": dones_env,
    }


def returns_of(episodes: dict[str, Array]) -> Array:
    """Each episode's return, as the mean over its agents."""
    return np.asarray(episodes["rewards"].sum(axis=0).mean(axis=1))


def collect(context: Context, games: int = 8, epsilon: float = 0.1, explore_for: int = 1500) -> None:
    """A sampler: play with the newest weights. Epsilon falls from 1 over its first `explore_for` episodes."""
    rng = np.random.default_rng(context.seed)
    envs, network, played = make_games(games), Network(), 0
    schedule = sr.LinearSchedule(1, epsilon, explore_for)
    weights = ModuleWeights(context.weights[POLICY], network)
    weights.wait()
    with RecurrentWriter(context.buffers[POLICY]) as writer:
        while not context.stopping:
            weights.pull()
            episodes = play(envs, network, schedule(played), rng)
            played += len(writer.extend({POLICY: episodes}))
            context.report({"return": returns_of(episodes).mean()})


def td_loss(online: nn.ModuleDict, target: nn.ModuleDict, batch: dict[str, Tensor]) -> Tensor:
    """The team's double-Q TD(lambda) loss over the real steps."""
    obs, state, ends = batch["obs"], batch["share_obs"], batch["dones_env"][..., 0]
    q, _ = online["agent"](obs)
    value = online["mixer"]((q[:, :-1] * batch["acts"]).sum(dim=-1), state[:-1])
    with torch.no_grad():
        best = target["agent"](obs)[0].gather(-1, q.argmax(dim=-1, keepdim=True)).squeeze(-1)
        next_value = target["mixer"](best[:, 1:], state[1:])
        reward, discount = batch["rewards"][..., 0].mean(dim=0), GAMMA * (1 - batch["dones"][..., 0].amin(dim=0))
        returns = reward + discount * next_value
        for t in reversed(range(STEPS - 1)):
            returns[t] += discount[t] * LAMBDA * (1 - ends[t]) * (returns[t + 1] - next_value[t])
    is_real = torch.cat([torch.ones_like(ends[:1]), 1 - ends[:-1]])
    loss: Tensor = ((returns - value) ** 2 * is_real).sum() / is_real.sum()
    return loss


def evaluate(network: Network, epsilon: float, episodes: int) -> str:
    """The mean return and its standard error, from the same starts for every policy."""
    returns = returns_of(play(make_games(episodes), network, epsilon, np.random.default_rng(0)))
    return f"{returns.mean():.1f} +- {returns.std() / episodes**0.5:.1f}"


def learn(
    context: Context, updates: int = 3000, batch_size: int = 32, learning_rate: float = 2e-3, test_episodes: int = 200
) -> None:
    """The learner: replay whole episodes, then print the greedy policy's return beside the random one's."""
    torch.manual_seed(context.seed)
    network = Network()
    online = nn.ModuleDict({"agent": network, "mixer": Mixer()})
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), learning_rate)
    reader = RecurrentReader(context.buffers[POLICY], normalize_rewards=True, seed=context.seed)
    weights = ModuleWeights(context.weights[POLICY], network)

    with reader, suppress(sr.Closed):  # raised if the run stops while sample() is waiting
        for step in range(updates):
            if context.stopping:
                break
            if step % 25 == 0:
                weights.publish()
                target.load_state_dict(online.state_dict())
            loss = td_loss(online, target, to_tensors(reader.sample(batch_size))[POLICY])
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(online.parameters(), 10)
            optimizer.step()
            context.report(loss=loss.item())

    print(f"return: {evaluate(network, 0, test_episodes)} (random policy: {evaluate(network, 1, test_episodes)})")
    context.stop("trained")
