"""Soft actor-critic on Pendulum, in PyTorch. Run it with `shm-replay run configs/sac.yaml`.

Samplers store steps as they play, and the learner replays them by priority. The config's rate limit holds whichever
side is ahead, so there is one update for each step on any machine.
"""

import copy
import math
from contextlib import closing, suppress
from itertools import count

import gymnasium as gym
import torch
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.gymnasium import record
from shm_replay.integrations.torch import ModuleWeights, TensorBatch, to_tensors
from shm_replay.launch import Context

POLICY, ENV_ID = "policy_0", "Pendulum-v1"  # as in the config
OBS, ACTIONS, MAX_TORQUE, EPISODE_STEPS = 3, 1, 2.0, 200
HIDDEN, GAMMA, TAU = 64, 0.98, 0.01
TEST_EPISODES = 20


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs)
    )


class Critics(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = mlp(OBS + ACTIONS, 1), mlp(OBS + ACTIONS, 1)

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        """Both Q-values, as (critic, batch)."""
        both = torch.cat([obs, action], dim=1)
        return torch.stack([self.first(both), self.second(both)]).squeeze(2)


class Agent(nn.Module):
    """All of it is published, so that a learner can go on from the weights after a restart or --resume."""

    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critics = mlp(OBS, 2 * ACTIONS), Critics()
        self.log_temperature = nn.Parameter(torch.tensor(-1.0))

    def act(self, obs: Tensor, *, explore: bool = True) -> tuple[Tensor, Tensor]:
        """Actions from a Gaussian squashed by tanh, and their log-probabilities before they are scaled to torques."""
        mean, log_std = self.actor(obs).chunk(2, dim=-1)
        log_std = log_std.clamp(-5, 2)
        noise = torch.randn_like(mean) if explore else torch.zeros_like(mean)
        raw = mean + log_std.exp() * noise
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # of tanh, and finite for any input
        log_prob = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std - log_slope
        return MAX_TORQUE * raw.tanh(), log_prob.sum(dim=-1)


@torch.no_grad()
def collect(context: Context) -> None:
    """A sampler: play with the newest weights, and store every step."""
    torch.manual_seed(context.seed)
    agent = Agent()
    weights = ModuleWeights(context.weights[POLICY], agent)
    weights.wait()

    with record(gym.make(ENV_ID), context.buffers[POLICY]) as env:
        obs, _ = env.reset(seed=context.seed)
        total = 0.0
        while not context.stopping:
            weights.pull()
            action, _ = agent.act(torch.from_numpy(obs))
            obs, reward, terminated, truncated, _ = env.step(action.numpy())
            total += float(reward)
            if terminated or truncated:
                context.report(episode_return=total)
                (obs, _), total = env.reset(), 0.0


def critic_loss(agent: Agent, target: nn.Module, batch: TensorBatch) -> tuple[Tensor, Tensor]:
    """The loss under the importance weights, and each row's mean TD error. `discount` is 0 after a terminal step."""
    with torch.no_grad():
        action, log_prob = agent.act(batch["next_obs"])
        next_value = target(batch["next_obs"], action).amin(dim=0) - agent.log_temperature.exp() * log_prob
    errors = batch["reward"] + batch["discount"] * next_value - agent.critics(batch["obs"], batch["action"])
    return (batch.weights * errors**2).mean(), errors.abs().mean(dim=0)


def actor_loss(agent: Agent, batch: TensorBatch) -> Tensor:
    """The actor's loss plus the temperature's, which steers the entropy towards -1 for each dimension of an action."""
    action, log_prob = agent.act(batch["obs"])
    q = agent.critics(batch["obs"], action).amin(dim=0)
    losses = agent.log_temperature.detach().exp() * log_prob - q - agent.log_temperature * (log_prob.detach() - ACTIONS)
    loss: Tensor = (batch.weights * losses).mean()
    return loss


@torch.no_grad()
def evaluate(agent: Agent) -> float:
    """The mean return without exploration, always from the starts that seeds 0 to 19 give."""
    with closing(gym.make_vec(ENV_ID, TEST_EPISODES)) as env:
        obs, _ = env.reset(seed=0)
        total = 0.0
        for _ in range(EPISODE_STEPS):
            action, _ = agent.act(torch.from_numpy(obs), explore=False)
            obs, reward, *_ = env.step(action.numpy())
            total += float(reward.mean())
    return total


def learn(context: Context, solved: float = -150, batch_size: int = 256, learning_rate: float = 2e-3) -> None:
    """The learner: replay by priority, until the greedy return is `solved` or the run stops."""
    torch.manual_seed(context.seed)
    agent = Agent()
    weights = ModuleWeights(context.weights[POLICY], agent)
    weights.pull()  # there are none in a new run
    target = copy.deepcopy(agent.critics)
    critics, actor = list(agent.critics.parameters()), [*agent.actor.parameters(), agent.log_temperature]
    optimizer = torch.optim.Adam(agent.parameters(), learning_rate, fused=True)
    beta = sr.LinearSchedule(0.4, 1.0, 10_000)
    reader = context.buffers[POLICY].reader(sr.Transitions(gamma=GAMMA), seed=context.seed, normalize="batch")

    with suppress(sr.Closed):  # raised if the run stops while sample() is waiting
        for step in count(25 * weights.version):
            if step % 25 == 0:
                weights.publish()
            if step % 500 == 0:
                context.report(eval_return=(score := evaluate(agent)))
                if score >= solved:
                    context.stop("solved")
                    break
            if context.stopping:
                break
            batch = to_tensors(reader.sample(batch_size, beta=beta(step)))  # rows this small need no Prefetcher
            loss, errors = critic_loss(agent, target, batch)
            reader.update_priorities(batch.ids, errors)

            optimizer.zero_grad()
            torch.autograd.backward(loss, inputs=critics)
            torch.autograd.backward(actor_loss(agent, batch), inputs=actor)  # which must not move the critics
            optimizer.step()
            for old, new in zip(target.parameters(), critics, strict=True):
                old.data.lerp_(new.data, TAU)

    print(f"greedy return: {evaluate(agent):.1f}")
