"""The recipes: sources made of readers, writers for several agents, and helpers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.cliffs.calls.common import ANNOTATED, PLAIN, WAIT, ending_every, learning, sampling, supplied, with_ids
from benchmarks.cliffs.measuring import Prepared
from benchmarks.cliffs.sampler import zeros
from benchmarks.cliffs.setups import ROW, STEP, Setup, prioritized
from benchmarks.cliffs.stage import BATCH, Call, Stage
from benchmarks.timing import Job
from shm_replay import recipes

AGENTS = {"a": "team", "b": "team"}
ALONE = {"reward": sr.Field("float32"), "obs": sr.Field("float32", next=True)}
JOINT = prioritized(fields=recipes.Lockstep.fields({"team": ALONE}, AGENTS))
TEAM = {"team": {"agents": 1, "obs": 1, "continuous": 1}}
RECURRENT = prioritized(fields=recipes.recurrent_fields(TEAM, steps=2), episodic=False)
ROUTED = Setup()


def mix_in(stage: Stage) -> Prepared:
    return supplied(stage, learning(stage, recipes.MixIn(stage.reader())))


def mixture(stage: Stage) -> Job:
    return learning(stage, recipes.Mixture([stage.reader(), stage.reader(uniform=True)]))


def independent(stage: Stage) -> Job:
    return sampling(recipes.Independent({"red": stage.reader(), "blue": stage.reader()}))


def helped(helper: Callable[[Stage], Callable[[sr.Batch], object]]) -> Callable[[Stage], Job]:
    def make(stage: Stage) -> Job:
        return partial(helper(stage), stage.reader().sample(BATCH, timeout=WAIT))

    return make


def normalizer(stage: Stage) -> Callable[[sr.Batch], object]:
    moments = stage.manager.create_weights(f"moments{int(stage.case.fallen)}")
    made = recipes.Normalizer(stage.buffer, [moments], feed=0)
    made.update(np.eye(2, dtype=np.float32))
    return made.normalize_batch


def copy_with_returns(stage: Stage) -> Job:
    episodes = stage.keep(stage.buffer.reader(sr.Episodes(), fields=["action", "reward"])).sample(1, timeout=WAIT)
    fields = {"action": STEP["action"], "reward": STEP["reward"], "returns": STEP["reward"]}
    writer = stage.keep(stage.manager.create("copies", fields, capacity=stage.case.length).writer())
    return partial(recipes.copy_with_returns, episodes, writer)


def routing(stage: Stage) -> Any:
    pool = stage.keep(sr.Manager()).create("pool", {"action": ROW["action"]}, capacity=1000, eviction="reservoir")
    return stage.keep(recipes.Routing({"team": stage.buffer}, AGENTS, copies=[recipes.Copy("team", pool)]))


def delayed(stage: Stage) -> Any:
    return stage.keep(recipes.DelayedRewards(routing(stage), recipes.NeighbourRule({"a": ["b"], "b": ["a"]})))


def lockstep(stage: Stage) -> Any:
    return stage.keep(recipes.Lockstep(stage.buffer, AGENTS))


def for_agents(name: str, setup: Setup, sink: Callable[[Stage], Any], fields: Any) -> list[Call]:
    def step(leading: tuple[int, ...], ends: bool) -> dict[str, Any]:
        flags = {"terminated": np.full(leading, ends), "truncated": np.full(leading, False)}
        return dict.fromkeys(AGENTS, zeros(fields, leading) | flags)

    def add(stage: Stage) -> Job:
        return ending_every(stage.case.length, sink(stage).add, step((), False), step((), True))

    def episode(stage: Stage) -> Job:
        def job() -> None:
            with sink(stage) as opened:
                opened.extend(step((20,), False))
                opened.end_episode()

        return job

    others = f"{name} {name}.end_episode {name}.close"
    return [Call(f"{name}.add", "", setup, add), Call(f"{name}.extend {others}", "in a new one", setup, episode)]


def recurrent(stage: Stage, **options: Any) -> Any:
    return stage.keep(recipes.RecurrentReader(stage.buffer, **options))


def recurrent_extend(stage: Stage) -> Job:
    writer, flags = stage.keep(recipes.RecurrentWriter(stage.buffer)), np.zeros((2, 8, 1, 1))
    team = {"obs": np.zeros((3, 8, 1, 1)), "acts": flags, "rewards": flags, "dones": flags, "dones_env": flags[:, :, 0]}
    return lambda: writer.update_priorities(writer.extend({"team": team}), stage.priority)


def no_value(batch: sr.Batch) -> np.ndarray:
    return np.zeros(batch.size, np.float32)


def lambda_returns(stage: Stage, method: str) -> Job:
    return getattr(stage.keep(recipes.LambdaReturns(stage.buffer, no_value)), method)


def drift(stage: Stage) -> Any:
    return stage.keep(recipes.ValueDrift(stage.buffer, no_value))


CALLS = [
    Call("MixIn.sample MixIn MixIn.update_priorities", "and update", PLAIN, mix_in),
    Call("Mixture.sample Mixture Mixture.update_priorities", "and update", PLAIN, mixture),
    Call("Independent.sample Independent", "", PLAIN, independent),
    Call("joint_dataset", "", PLAIN, lambda s: partial(recipes.joint_dataset, {"red": s.reader()}, BATCH)),
    Call("combine", "", PLAIN, helped(lambda _: lambda batch: recipes.combine([batch, batch]))),
    Call("one_hot", "", PLAIN, helped(lambda _: partial(recipes.one_hot, classes=4))),
    Call("Normalizer.normalize_batch", "", PLAIN, helped(normalizer)),
    Call("copy_with_returns", "", ROUTED, copy_with_returns),
    *for_agents("Routing", ROUTED, routing, STEP),
    *for_agents("DelayedRewards", ROUTED, delayed, STEP),
    Call("Lockstep.sample", "", JOINT, lambda stage: sampling(lockstep(stage))),
    *for_agents("Lockstep", Setup(fields=JOINT.fields), lockstep, ALONE),
    Call(
        "RecurrentReader.sample RecurrentReader RecurrentReader.update_priorities RecurrentReader.close",
        "and update",
        RECURRENT,
        lambda s: learning(s, recurrent(s, contiguous=True)),
    ),
    Call(
        "RecurrentReader.sample",
        "normalize_rewards",
        RECURRENT,
        lambda s: sampling(recurrent(s, normalize_rewards=True)),
    ),
    Call("RecurrentReader.reward_stats", "", RECURRENT, lambda stage: recurrent(stage).reward_stats),
    Call("RecurrentReader.read", "", RECURRENT, lambda stage: with_ids(stage, recurrent(stage).read)),
    Call("RecurrentReader.take", "", RECURRENT, lambda s: supplied(s, partial(recurrent(s).take, BATCH, at_least=0))),
    Call(
        "RecurrentWriter.extend RecurrentWriter RecurrentWriter.update_priorities RecurrentWriter.close",
        "and update",
        RECURRENT,
        recurrent_extend,
    ),
    Call("LambdaReturns.recompute", "", ANNOTATED, partial(lambda_returns, method="recompute")),
    Call(
        "LambdaReturns.update LambdaReturns LambdaReturns.close",
        "",
        ANNOTATED,
        partial(lambda_returns, method="update"),
    ),
    Call("ValueDrift.cache_new ValueDrift ValueDrift.close", "", ANNOTATED, lambda s: supplied(s, drift(s).cache_new)),
    Call("ValueDrift.observe", "", ANNOTATED, helped(lambda stage: drift(stage).observe)),
]
