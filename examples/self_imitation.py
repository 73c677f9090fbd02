"""An actor-critic with self-imitation in PyTorch. Run it with `shm-replay run configs/self_imitation.yaml`.

The learner takes each finished episode once, for an on-policy update. It then copies the steps, with their returns,
into a prioritized buffer, and imitates those that went better than it expects.

Back-pressure keeps the sampler a few batches ahead at most, and that lag is not corrected for. With more games or
samplers, raise the capacity: it must hold an unfinished episode of each game.
"""

from contextlib import closing, suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.gymnasium import record
from shm_replay.integrations.torch import ModuleWeights, TensorBatch, to_tensors
from shm_replay.launch import Context
from shm_replay.recipes import copy_with_returns, discounted_returns

POLICY, IMITATION = "policy_0", "imitation"
SIZE, EPISODE_STEPS, GAMMA = 7, 50, 0.97
START, KEY, CHEST = (0, 0), (SIZE - 1, 1), (1, SIZE - 1)
MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))
FEATURES = 2 * SIZE + 1  # the shape of `obs` in the config

Array = np.ndarray[Any, Any]


class KeyAndChest(gym.Env[Array, Any]):
    """Fetch the key from one corner of a grid, and open the chest in the opposite one. Only that pays 1."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (FEATURES,))  # the row, the column and "has the key"
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.has_key, self.time = START, False, 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        row, column = (min(max(at + by, 0), SIZE - 1) for at, by in zip(self.place, MOVES[action], strict=True))
        self.place, self.time = (row, column), self.time + 1
        self.has_key |= self.place == KEY
        opened = self.has_key and self.place == CHEST
        return self.observe(), float(opened), opened, not opened and self.time == EPISODE_STEPS, {}

    def observe(self) -> Array:
        obs = np.zeros(FEATURES, np.float32)
        obs[self.place[0]], obs[SIZE + self.place[1]], obs[-1] = 1, 1, self.has_key
        return obs


if "KeyAndChest-v0" not in gym.registry:
    gym.register("KeyAndChest-v0", lambda **_: KeyAndChest())


def make_games(games: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    return gym.vector.SyncVectorEnv([KeyAndChest] * games, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
        self.actor, self.critic = nn.Linear(64, len(MOVES)), nn.Linear(64, 1)
        for parameter in (*self.actor.parameters(), *self.critic.parameters()):
            nn.init.zeros_(parameter)  # it starts as the random policy, and expects nothing

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the value."""
        hidden = self.body(obs)
        return self.actor(hidden).log_softmax(dim=1), self.critic(hidden).squeeze(1)

    @torch.no_grad()
    def act(self, obs: Array, rng: np.random.Generator) -> Array:
        log_policy: Array = self(torch.from_numpy(obs))[0].numpy()
        return np.asarray((log_policy + rng.gumbel(size=log_policy.shape)).argmax(axis=1))


def collect(context: Context, games: int = 16) -> None:
    """A sampler: play with the newest weights. Back-pressure holds it whenever it gets ahead of the learner."""
    rng, network = np.random.default_rng(context.seed), Network()
    weights = ModuleWeights(context.weights[POLICY], network)
    weights.wait()

    with closing(record(make_games(games), context.buffers[POLICY])) as env:
        obs, _ = env.reset(seed=context.seed)
        while not context.stopping:
            weights.pull()
            obs, *_ = env.step(network.act(obs, rng))


def chosen(log_policy: Tensor, action: Tensor) -> Tensor:
    return log_policy.gather(1, action.unsqueeze(1)).squeeze(1)


def actor_critic_loss(network: Network, episodes: TensorBatch) -> Tensor:
    returns = discounted_returns(episodes["reward"], episodes["terminated"] | episodes["truncated"], gamma=GAMMA)
    log_policy, value = network(episodes["obs"])
    advantage = torch.from_numpy(returns) - value
    entropy = -(log_policy.exp() * log_policy).sum(dim=1)
    losses: Tensor = -chosen(log_policy, episodes["action"]) * advantage.detach() + 0.5 * advantage**2 - 0.01 * entropy
    return losses.mean()


def imitation_loss(network: Network, batch: TensorBatch) -> tuple[Tensor, Tensor]:
    """The loss, and by how much each step's return beat its value. The other steps add nothing to the loss."""
    log_policy, value = network(batch["obs"])
    surplus = (batch["returns"] - value).clamp(min=0)
    losses = -chosen(log_policy, batch["action"]) * surplus.detach() + 0.05 * surplus**2
    return (batch.weights * losses).mean(), surplus.detach()


def evaluate(network: Network, episodes: int, rng: np.random.Generator) -> float:
    """The share of fresh episodes in which the chest is opened."""
    with closing(make_games(episodes)) as env:
        obs, _ = env.reset()
        opened = np.zeros(episodes, bool)
        for _ in range(EPISODE_STEPS):
            obs, _, terminated, *_ = env.step(network.act(obs, rng))
            opened |= terminated
    return float(opened.mean())


def learn(context: Context, updates: int = 200, episodes: int = 16, imitations: int = 4, batch_size: int = 256) -> None:
    """The learner: `updates` times, learn from new episodes and then from `imitations` batches of old steps."""
    rng = np.random.default_rng(context.seed)
    torch.manual_seed(context.seed)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    fresh = context.buffers[POLICY].reader(sr.Episodes(concatenate=True))
    archive, old = context.buffers[IMITATION].writer(), context.buffers[IMITATION].reader(seed=context.seed)
    weights = ModuleWeights(context.weights[POLICY], network)

    def descend(loss: Tensor) -> None:
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

    @torch.no_grad()
    def surplus_of(rows: dict[str, Array]) -> Any:
        tensors = to_tensors(rows)
        return (tensors["returns"] - network(tensors["obs"])[1]).clamp(min=0)

    with suppress(sr.Closed):  # raised if the run stops while take() is waiting
        for _ in range(updates):
            if context.stopping:
                break
            weights.publish()
            taken = fresh.take(episodes)
            context.report(opened=taken["reward"].sum() / episodes)
            descend(actor_critic_loss(network, to_tensors(taken)))
            copy_with_returns(taken, archive, gamma=GAMMA, priority=surplus_of)
            for _ in range(imitations):
                batch = to_tensors(old.sample(batch_size, beta=0.1))
                loss, surplus = imitation_loss(network, batch)
                descend(loss)
                old.update_priorities(batch.ids, surplus)
        else:
            context.stop("all updates are done")

    print(f"chest opened: {evaluate(network, 1000, rng):.1%} (random policy: {evaluate(Network(), 1000, rng):.1%})")
