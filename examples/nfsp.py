"""Neural fictitious self-play on Kuhn poker, in PyTorch. Run it with `shm-replay run configs/nfsp.yaml`.

Each player has two networks. DQN learns a best response from a ring of all recent steps. The average policy imitates
a reservoir of all the best responses ever played, and it is this one that approaches an equilibrium.
"""

import copy
from contextlib import closing, suppress
from itertools import permutations, product
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import AECEnv  # type: ignore[import-untyped]
from torch import Tensor, nn

import shm_replay as sr
from shm_replay.integrations.pettingzoo import record
from shm_replay.integrations.torch import TensorBatch, to_tensors
from shm_replay.launch import Context
from shm_replay.recipes import Copy, Independent, PolicyWeights, Routing

Array = np.ndarray[Any, Any]

PLAYERS = ("player_0", "player_1")
MOVES = "pb"  # pass (check or fold) and bet (or call)
TURNS = ("", "p", "b", "pb")  # the histories at which somebody moves: player_0 if their length is even
# A situation is what the player to move knows. Observed: the card, then each move so far, all one-hot.
SITUATIONS = {situation: place for place, situation in enumerate(product(range(3), TURNS))}
OBS_SIZE = 9  # the shape of `obs` in the config


def encode(card: int, history: str) -> Array:
    obs = np.zeros(OBS_SIZE, np.float32)
    obs[[card, *(3 + 2 * time + MOVES.index(move) for time, move in enumerate(history))]] = 1
    return obs


def payoff(cards: tuple[int, ...], history: str) -> int:
    """What player_0 wins in a finished game."""
    if history.endswith("bp"):  # a fold
        return 1 if history == "bp" else -1
    return (2 if "b" in history else 1) * (1 if cards[0] > cards[1] else -1)


class Kuhn(AECEnv):  # type: ignore[misc]
    """Two players ante 1 and get one of three cards each. One bet of 1 is allowed."""

    def __init__(self) -> None:
        self.metadata = {"name": "kuhn_poker"}
        self.possible_agents = list(PLAYERS)
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 1, (OBS_SIZE,))

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.Discrete(len(MOVES))

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.cards, self.history = tuple(self.rng.permutation(3)[:2].tolist()), ""
        self.agents, self.agent_selection = list(PLAYERS), PLAYERS[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(PLAYERS, 0), dict.fromkeys(PLAYERS, 0)
        self.terminations, self.truncations = dict.fromkeys(PLAYERS, False), dict.fromkeys(PLAYERS, False)
        self.infos: dict[str, dict[str, Any]] = {player: {} for player in PLAYERS}

    def observe(self, agent: str) -> Array:
        return encode(self.cards[PLAYERS.index(agent)], self.history)

    def step(self, action: int | None) -> None:
        if action is None:
            self._was_dead_step(action)
            return
        self.history += MOVES[action]
        self.agent_selection = PLAYERS[len(self.history) % 2]
        if self.history not in TURNS:
            won = payoff(self.cards, self.history)
            self.rewards = dict(zip(PLAYERS, (won, -won), strict=True))
            self.terminations = dict.fromkeys(PLAYERS, True)
            self._accumulate_rewards()


def exploitability(bets: Array) -> float:
    """What a best response wins in a game, averaged over both seats: 0 at an equilibrium. Exact, by enumeration.

    bets: the probability of betting in each of SITUATIONS.
    """

    def best_response(seat: int, card: int, history: str, reach: dict[tuple[int, ...], float]) -> float:
        """`reach` is how likely each deal is to lead here, by chance and the opponent's moves."""
        if history not in TURNS:
            return sum(chance * payoff(cards, history) for cards, chance in reach.items()) * (1 - 2 * seat)
        if len(history) % 2 == seat:
            return max(best_response(seat, card, history + move, reach) for move in MOVES)
        bet = {cards: float(bets[SITUATIONS[cards[1 - seat], history]]) for cards in reach}
        passing = {cards: chance * (1 - bet[cards]) for cards, chance in reach.items()}
        betting = {cards: chance * bet[cards] for cards, chance in reach.items()}
        return best_response(seat, card, history + "p", passing) + best_response(seat, card, history + "b", betting)

    deals = list(permutations(range(3), 2))
    return 0.5 * sum(
        best_response(seat, card, "", {cards: 1 / len(deals) for cards in deals if cards[seat] == card})
        for seat, card in product(range(2), range(3))
    )


ALL_OBS = torch.from_numpy(np.array([encode(*situation) for situation in SITUATIONS]))


class Player(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.average = (
            nn.Sequential(nn.Linear(OBS_SIZE, 64), nn.ReLU(), nn.Linear(64, len(MOVES))) for _ in range(2)
        )

    @torch.no_grad()
    def bets(self, *, epsilon: float | None = None) -> Array:
        """The chance of a bet in each situation: the average policy's, or the epsilon-greedy best response's."""
        if epsilon is None:
            return np.asarray(self.average(ALL_OBS).softmax(dim=1)[:, 1])
        return np.asarray(self.q(ALL_OBS).argmax(dim=1) * (1 - epsilon) + epsilon / 2)


def collect(context: Context, eta: float = 0.1, epsilon: float = 0.06) -> None:
    """A sampler: in a share `eta` of its games a player follows its best response, and else its average policy."""
    rng = np.random.default_rng(context.seed)
    routing = Routing(
        context.buffers,  # each agent has the buffer of its name
        copies=[Copy(name, context.buffers[f"{name}_reservoir"], where="best_response") for name in PLAYERS],
    )
    weights, network = PolicyWeights(context.weights, policies=PLAYERS), Player()
    responds: dict[str, bool] = {}
    bets: dict[tuple[str, bool], Array] = {}  # the game is so small that one pass gives a whole policy

    with closing(record(Kuhn(), routing, extras=lambda _, name: {"best_response": responds[name]})) as env:
        env.reset(seed=context.seed)
        while not context.stopping:
            for name, snapshot in (weights.latest() if bets else weights.wait()).items():
                network.load_state_dict(to_tensors(snapshot))
                bets[name, False], bets[name, True] = network.bets(), network.bets(epsilon=epsilon)
            responds.update({name: rng.random() < eta for name in PLAYERS})
            for name in env.agent_iter():
                if env.terminations[name]:
                    env.step(None)
                else:
                    situation = SITUATIONS[env.cards[PLAYERS.index(name)], env.history]
                    env.step(int(rng.random() < bets[name, responds[name]][situation]))
            env.reset()


def q_loss(player: Player, target: Player, batch: TensorBatch) -> Tensor:
    with torch.no_grad():
        returns = batch["reward"] + batch["discount"] * target.q(batch["next_obs"]).amax(dim=1)
    return nn.functional.mse_loss(player.q(batch["obs"]).gather(1, batch["action"].unsqueeze(1)).squeeze(1), returns)


def imitation_loss(player: Player, batch: TensorBatch) -> Tensor:
    return nn.functional.cross_entropy(player.average(batch["obs"]), batch["action"])


def average_exploitability(players: dict[str, Player]) -> float:
    is_first = [len(history) % 2 == 0 for _, history in SITUATIONS]
    return exploitability(np.where(is_first, *(players[name].bets() for name in PLAYERS)))


def learn(context: Context, updates: int = 6000, batch_size: int = 256, learning_rate: float = 1e-3) -> None:
    """The learner: update whichever of the four networks have enough rows, `updates` times or until the run stops."""
    torch.manual_seed(context.seed)
    players = {name: Player() for name in PLAYERS}
    targets = copy.deepcopy(players)
    optimizer = torch.optim.Adam(nn.ModuleDict(players).parameters(), learning_rate, fused=True)
    weights = PolicyWeights(context.weights, policies=PLAYERS)
    replay = Independent(
        {
            name: buffer.reader(sr.Transitions(gamma=1) if name in PLAYERS else None, seed=context.seed + place)
            for place, (name, buffer) in enumerate(context.buffers.items())
        }
    )

    with suppress(sr.Closed):  # raised if the run stops while sample() is waiting
        for update in range(updates):
            if context.stopping:
                break
            if update % 20 == 0:
                weights.publish({name: player.state_dict() for name, player in players.items()})
                for name in PLAYERS:
                    targets[name].load_state_dict(players[name].state_dict())
            if update % 200 == 0:
                context.report(exploitability=average_exploitability(players))
            optimizer.zero_grad()
            for source, batch in to_tensors(replay.sample(batch_size)).items():
                name = source.removesuffix("_reservoir")
                player = players[name]
                loss = q_loss(player, targets[name], batch) if source == name else imitation_loss(player, batch)
                torch.autograd.backward(loss)
            optimizer.step()
        else:
            context.stop("all updates made")

    uniform = exploitability(np.full(len(SITUATIONS), 0.5))
    print(f"exploitability: {average_exploitability(players):.3f} (uniform policy: {uniform:.3f})")
