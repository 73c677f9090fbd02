"""Ape-X on Atari: a dueling double DQN in PyTorch. Run it with `shm-replay run configs/atari.yaml`.

Samplers store each 84x84 frame once. The learner's reader cuts stacks of 4 and 3-step returns from them.
It pads a stack with zeros, as ale-py does, so the learner sees what the sampler saw. Losing a life ends no episode.
The stored reward is the sign of the points, while progress shows whole scores.

Sampler i of N explores with epsilon^(1 + 7i/(N - 1)). The learner uses a CUDA GPU if there is one; on a CPU, raise its
`threads`. It saves the network to `save_to` at each target update and at the end, replacing an earlier run's. For
another game set `env_id` for both, and raise `compressed_bytes` if its screens are busy.
"""

import copy
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import ale_py
import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.torch import ModuleWeights, to_tensors
from shm_replay.launch import Context

gym.register_envs(ale_py)

STACK, N_STEP, GAMMA = 4, 3, 0.99
# The emulator starts an episode's stack with black frames, so the reader must too.
WINDOW = sr.Transitions(n_step=N_STEP, gamma=GAMMA, frame_stack=STACK, stack_padding="zeros")

Array = np.ndarray[Any, Any]


def make_games(env_id: str, games: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    """ale-py's own vector environment skips frames, turns them grey, shrinks them and stacks them."""
    return gym.make_vec(env_id, games, stack_num=STACK, reward_clipping=False, num_threads=1)


class Network(nn.Module):
    """From stacks of uint8 frames to Q-values, through a value and an advantage head."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.torso = nn.Sequential(
            *(nn.Conv2d(STACK, 32, 8, stride=4), nn.ReLU()),
            *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU()),
            nn.Flatten(),
        )
        self.value = nn.Sequential(nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, 1))
        self.advantage = nn.Sequential(nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, actions))
        # PyTorch's own initialisation shrinks the signal at each layer, until all frames look alike to the heads.
        for layer in (*self.torso, self.value[0], self.advantage[0]):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, frames: Tensor) -> Tensor:
        features = self.torso(frames / 255)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(dim=1, keepdim=True)


class Step(NamedTuple):
    """What a sampler remembers of one step of all its games, until it can give them priorities."""

    ids: Array
    q: Array  # of the action taken
    reward: Array
    next_value: Array
    terminated: Array
    truncated: Array


def first_td_errors(steps: Sequence[Step]) -> Array:
    """The n-step TD errors of the oldest of these steps. A game's return stops at its episode's end."""
    target = steps[-1].next_value
    for step in reversed(steps):
        later = np.where(step.truncated, step.next_value, target)
        target = step.reward + GAMMA * np.where(step.terminated, 0, later)
    return target - steps[0].q


@torch.no_grad()
def collect(
    context: Context,
    env_id: str,
    policy: str = "policy_0",
    games: int = 8,
    epsilon: float = 0.4,
    device: str = "cpu",
) -> None:
    """A sampler: play several games with the newest weights, store their frames, and estimate their priorities."""
    rng = np.random.default_rng(context.seed)
    epsilon **= 1 + 7 * context.index / max(context.count - 1, 1)  # each sampler explores less than the last

    with closing(make_games(env_id, games)) as env, context.buffers[policy].writer(streams=games) as writer:
        actions = int(env.single_action_space.n)
        network = Network(actions).to(device)
        weights = ModuleWeights(context.weights[policy], network)
        weights.wait()

        def q_values(stacks: Array) -> Array:
            weights.pull()
            return network(torch.from_numpy(stacks).to(device)).cpu().numpy()

        stacks, _ = env.reset(seed=int(rng.integers(2**30)))
        q = q_values(stacks)
        recent: deque[Step] = deque(maxlen=N_STEP)
        scores, ended = np.zeros(games), np.zeros(games, bool)
        while not context.stopping:
            action = np.where(rng.random(games) < epsilon, rng.integers(actions, size=games), q.argmax(axis=1))
            next_stacks, points, terminated, truncated, _ = env.step(action)
            reward = np.sign(points)
            ids = writer.add(
                obs=stacks[:, -1],
                action=action,
                reward=reward,
                next_obs=next_stacks[:, -1],
                terminated=terminated,
                truncated=truncated,
                active=~ended,  # the step after an episode's end only resets that game
            )

            # Acting needs these Q-values anyway, so the priorities cost no further pass through the network.
            next_q = q_values(next_stacks)
            recent.append(Step(ids, q[np.arange(games), action], reward, next_q.max(axis=1), terminated, truncated))
            if len(recent) == N_STEP:
                writer.update_priorities(recent[0].ids, np.abs(first_td_errors(recent)))

            stacks, q, ended = next_stacks, next_q, terminated | truncated
            scores += points
            for score in scores[ended]:
                context.report({f"score (epsilon {epsilon:.2g})": score})
            scores[ended] = 0


def td_errors(network: nn.Module, target: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """Double DQN. The reader has summed `reward` over n steps, and `discount` is 0 after a terminal one."""
    with torch.no_grad():
        next_action = network(batch["next_obs"]).argmax(dim=1, keepdim=True)
        next_value = target(batch["next_obs"]).gather(1, next_action).squeeze(1)
    q = network(batch["obs"]).gather(1, batch["action"].unsqueeze(1)).squeeze(1)
    return batch["reward"] + batch["discount"] * next_value - q


def save(network: nn.Module, path: Path) -> None:
    """Write beside the file and then rename, so that an interrupted save leaves the last one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    torch.save({name: tensor.cpu() for name, tensor in network.state_dict().items()}, partial)
    partial.replace(path)


def learn(
    context: Context,
    env_id: str,
    policy: str = "policy_0",
    batch_size: int = 512,
    learning_rate: float = 1e-4,
    target_every: int = 2500,
    publish_every: int = 50,
    updates: int | None = None,
    save_to: str | None = None,
    device: str | None = None,
) -> None:
    """The learner: replay by priority until the run stops, or for so many `updates`."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(context.seed)
    torch.backends.cudnn.benchmark = True  # the shapes never change
    with closing(make_games(env_id, 1)) as env:
        network = Network(int(env.single_action_space.n)).to(device)
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), learning_rate, eps=1.5e-4)
    reader = context.buffers[policy].reader(WINDOW, seed=context.seed, normalize="batch")
    weights = ModuleWeights(context.weights[policy], network)

    weights.publish()
    done = 0
    with suppress(sr.Closed):  # raised if the run stops while sample() is waiting
        batch = reader.sample(batch_size, beta=0.4)
        for done in count(1):
            # Frames travel as uint8, a quarter of the bytes, and become floats on the device.
            tensors = to_tensors(batch, device)
            errors = td_errors(network, target, tensors)
            losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
            loss = (tensors.weights * losses).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 40)
            optimizer.step()

            # A GPU is still working on that, so draw the next batch before waiting for the errors.
            batch = reader.sample(batch_size, beta=0.4)
            reader.update_priorities(tensors.ids, errors.abs())
            context.report(loss=loss.item())

            if done % publish_every == 0:
                weights.publish()
            if done % target_every == 0:
                target.load_state_dict(network.state_dict())
                if save_to:
                    save(network, Path(save_to))
            if context.stopping or done == updates:
                break

    print(f"trained for {done:,} updates on {device}")
    if save_to and done:  # a run that never trained must not replace an earlier run's network
        save(network, Path(save_to))
