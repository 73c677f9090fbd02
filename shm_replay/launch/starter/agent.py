"""An Ape-X style DQN in numpy. Samplers play and store steps; the learner replays them by priority."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import shm_replay as sr
from shm_replay.integrations.gymnasium import record
from shm_replay.launch import Context

POLICY = "policy_0"  # the buffer's name in the config, and so the name of its weights
HIDDEN = (64, 64)

Array = np.ndarray[Any, Any]
Network = Mapping[str, Array]


def collect(context: Context, env_id: str, epsilon: float = 0.4) -> None:
    """A sampler: play with the newest weights, and store every step."""
    rng = np.random.default_rng(context.seed)
    epsilon **= 1 + 3 * context.index / max(context.count - 1, 1)  # each sampler explores less than the last
    weights = context.weights[POLICY]
    network = weights.wait()
    with record(gym.make(env_id), context.buffers[POLICY]) as env:
        env.action_space.seed(context.seed)
        while not context.stopping:
            network = weights.latest(newer_than=network.version) or network
            context.report(episode_return=play(env, network, rng, epsilon))


def learn(
    context: Context,
    env_id: str,
    solved: float,
    learning_rate: float = 3e-3,
    batch_size: int = 128,
    gamma: float = 0.99,
) -> None:
    """The learner: double DQN on 3-step returns, until the greedy return is `solved` or the run stops."""
    rng = np.random.default_rng(context.seed)
    env: Any = gym.make(env_id)
    weights = context.weights[POLICY]
    # After a restart or --resume, go on from the newest weights, and from the best network so far.
    network = weights.latest() or new_network([env.observation_space.shape[0], *HIDDEN, env.action_space.n], rng)
    target, best, best_return = network, network, -np.inf
    kept = context.folder / "best.npz"
    if kept.exists():
        best = dict(np.load(kept))
        best_return = evaluate(env, best, rng, 30)
    adam = Adam(learning_rate)
    beta = sr.LinearSchedule(0.4, 1.0, 20_000)
    reader = context.buffers[POLICY].reader(sr.Transitions(n_step=3, gamma=gamma), seed=context.seed)

    with suppress(sr.Closed):  # raised if the run stops while sample() is waiting
        for step in count(25 * weights.version):
            if step % 25 == 0:
                weights.publish(network)
                target = network
            if step % 250 == 0:
                # DQN's policy swings, so keep the best. One episode weeds out most; many confirm the rest.
                if play(env, network, rng) > best_return:
                    score = evaluate(env, network, rng, 30)
                    context.report(eval_return=score)
                    if score > best_return:
                        best, best_return = network, score
                        keep(best, kept)
                if best_return >= solved:
                    context.stop("solved")
            if context.stopping:
                break
            batch = reader.sample(batch_size, beta=beta(step))
            errors, gradients = td_gradients(network, target, batch)
            reader.update_priorities(batch.ids, np.abs(errors))
            network = adam.step(network, gradients)

    print(f"greedy return: {evaluate(env, best, rng, 20):.1f}")


def play(env: Any, network: Network, rng: np.random.Generator, epsilon: float = 0.0) -> float:
    """Play one fresh episode and give its return."""
    obs, _ = env.reset(seed=int(rng.integers(2**31)))
    total, done = 0.0, False
    while not done:
        action = env.action_space.sample() if rng.random() < epsilon else forward(network, obs)[-1].argmax()
        obs, reward, terminated, truncated, _ = env.step(int(action))
        total, done = total + float(reward), terminated or truncated
    return total


def evaluate(env: Any, network: Network, rng: np.random.Generator, episodes: int) -> float:
    return sum(play(env, network, rng) for _ in range(episodes)) / episodes


def keep(network: Network, path: Path) -> None:
    """Write beside the file and then rename, so that a kill leaves the old one whole."""
    unfinished = path.with_name("unfinished.npz")
    np.savez(unfinished, **dict[str, Any](network))
    unfinished.replace(path)


def new_network(sizes: list[int], rng: np.random.Generator) -> Network:
    network = {}
    for i, (inputs, outputs) in enumerate(pairwise(sizes)):
        network[f"w{i}"] = rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        network[f"b{i}"] = np.zeros(outputs, np.float32)
    return network


def forward(network: Network, obs: Array) -> list[Array]:
    """Each layer's activations, from the observations to the Q-values."""
    layers = [obs]
    for i in range(len(HIDDEN) + 1):
        z = layers[-1] @ network[f"w{i}"] + network[f"b{i}"]
        layers.append(np.maximum(z, 0) if i < len(HIDDEN) else z)
    return layers


def td_gradients(network: Network, target: Network, batch: sr.Batch) -> tuple[Array, Network]:
    """The TD errors, and the gradients of their squared loss under the importance weights."""
    rows = np.arange(batch.size)
    next_action = forward(network, batch["next_obs"])[-1].argmax(axis=1)
    next_value = forward(target, batch["next_obs"])[-1][rows, next_action]
    *layers, q = forward(network, batch["obs"])
    errors = q[rows, batch["action"]] - (batch["reward"] + batch["discount"] * next_value)

    delta = np.zeros_like(q)
    delta[rows, batch["action"]] = batch.weights * errors / batch.weights.sum()
    gradients = {}
    for i, layer in reversed(list(enumerate(layers))):
        gradients[f"w{i}"], gradients[f"b{i}"] = layer.T @ delta, delta.sum(axis=0)
        delta = (delta @ network[f"w{i}"].T) * (layer > 0)
    return errors, gradients


class Adam:
    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = learning_rate
        self.steps = 0
        self.moments: dict[str, tuple[Any, Any]] = {}

    def step(self, network: Network, gradients: Network) -> Network:
        """Return a new network; the old one is left as it was, so it can serve as the target."""
        self.steps += 1
        rate = self.learning_rate * (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        updated = {}
        for name, gradient in gradients.items():
            mean, square = self.moments.get(name, (0, 0))
            mean, square = self.moments[name] = (
                0.9 * mean + 0.1 * gradient,
                0.999 * square + 0.001 * gradient**2,
            )
            updated[name] = network[name] - rate * mean / (np.sqrt(square) + 1e-8)
        return updated
