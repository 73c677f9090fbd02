"""Hindsight replay on bit flipping, in one file and one process: python examples/hindsight.py [--no-hindsight]

The agent must turn one random string of bits into another, a flip at a time, and is told only when it has. Random play
almost never gets there, so a plain DQN sees nothing to learn from. Hindsight pretends that where it went was the goal.
"""

import copy
from typing import Any

import click
import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.gymnasium import fields, record
from shm_replay.integrations.torch import to_tensors

GAMMA, EPSILON, GAMES, BATCH_SIZE = 0.9, 0.2, 8, 256

Array = np.ndarray[Any, Any]
Goals = dict[str, Array]


class BitFlipping(gym.Env[Goals, int]):
    """A goal environment: its last two methods judge any goal, for one step or for many at once."""

    def __init__(self, bits: int) -> None:
        space = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=space, desired_goal=space)
        self.action_space, self.bits = gym.spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Goals, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[Goals, float, bool, bool, dict[str, Any]]:
        self.state[action] ^= 1
        self.time += 1
        reward, solved = (
            self.compute_reward(self.state, self.goal, {}),
            self.compute_terminated(self.state, self.goal, {}),
        )
        return self.observe(), float(reward), bool(solved), self.time == self.bits and not solved, {}

    def observe(self) -> Goals:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved: Array, desired: Array, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: Array, desired: Array, info: Any) -> Any:
        return (achieved == desired).all(axis=-1)


class Network(nn.Module):
    def __init__(self, bits: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2 * bits, 256), nn.ReLU(), nn.Linear(256, bits))

    def forward(self, obs: dict[str, Any]) -> Tensor:
        both = torch.cat([torch.as_tensor(obs[name]) for name in ("achieved_goal", "desired_goal")], dim=-1)
        return self.layers(2 * both.float() - 1)

    @torch.no_grad()
    def act(self, obs: Goals) -> Array:
        return self(obs).argmax(dim=-1).numpy()


def make_games(bits: int, games: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    mode = gym.vector.AutoresetMode.SAME_STEP
    return gym.vector.SyncVectorEnv([lambda: BitFlipping(bits)] * games, autoreset_mode=mode)


def evaluate(network: Network, bits: int, games: int = 200) -> float:
    """The share of fresh games that the greedy policy solves."""
    env, solved = make_games(bits, games), np.zeros(games, bool)
    obs, _ = env.reset(seed=2**31)
    for _ in range(bits):
        obs, _, terminated, _, _ = env.step(network.act(obs))
        solved |= terminated
    return float(solved.mean())


def loss_of(network: Network, target: Network, batch: dict[str, Any]) -> Tensor:
    with torch.no_grad():
        best = network(batch["next_obs"]).argmax(dim=1, keepdim=True)
        returns = batch["reward"] + batch["discount"] * target(batch["next_obs"]).gather(1, best).squeeze(1)
    chosen = network(batch["obs"]).gather(1, batch["action"].unsqueeze(1)).squeeze(1)
    return nn.functional.mse_loss(chosen, returns.clamp(-1 / (1 - GAMMA), 0))


def train(bits: int, updates: int, hindsight: bool, seed: int) -> Network:
    torch.manual_seed(seed)
    rng, game, network = np.random.default_rng(seed), BitFlipping(bits), Network(bits)
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 2e-3)
    rule = sr.Hindsight(game.compute_reward, terminated=game.compute_terminated) if hindsight else None
    with sr.Manager() as manager:
        buffer = manager.create("policy_0", fields(game), capacity=100_000, episodic=True)
        env = record(make_games(bits, GAMES), buffer)
        reader = buffer.reader(sr.Transitions(gamma=GAMMA, hindsight=rule), seed=seed)
        obs, _ = env.reset(seed=seed)
        for step in range(-10 * bits, updates):  # the first ten rounds of games are only played
            explores = rng.random(GAMES) < (EPSILON if step >= 0 else 1)
            obs, *_ = env.step(np.where(explores, rng.integers(bits, size=GAMES), network.act(obs)))
            if step < 0:
                continue
            optimizer.zero_grad()
            loss_of(network, target, to_tensors(reader.sample(BATCH_SIZE))).backward()
            optimizer.step()
            if step % 100 == 0:
                target.load_state_dict(network.state_dict())
    return network


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--bits", type=click.IntRange(2), default=20)
@click.option("--updates", type=click.IntRange(0), default=6000)
@click.option("--hindsight/--no-hindsight", default=True)
@click.option("--seed", default=0)
def main(bits: int, updates: int, hindsight: bool, seed: int) -> None:
    torch.set_num_threads(1)  # the network is too small to share
    click.echo(f"solved: {evaluate(train(bits, updates, hindsight, seed), bits):.1%} of games with {bits} bits")


if __name__ == "__main__":
    main()
