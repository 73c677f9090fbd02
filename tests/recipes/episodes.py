"""Multi-agent episodes for the tests of the recurrent recipe."""

import numpy as np

from shm_replay.recipes import recurrent_fields

T = 4
POLICIES = {
    "team": {"agents": 3, "obs": 2, "share_obs": 5, "common_share_obs": True, "discrete": 4, "avail_acts": True},
    "duo": {"agents": 2, "obs": 6, "share_obs": 7, "discrete": [2, 3]},
    "solo": {"agents": 1, "obs": 1, "continuous": 2},
}


def create(manager, policies=POLICIES, steps=T, capacity=16, name="episodes", **options):
    return manager.create(name, recurrent_fields(policies, steps=steps), capacity=capacity, **options)


def episodes(lengths, time=None, policies=POLICIES, seed=0):
    """Random values throughout, so past each episode's end too."""
    rng = np.random.default_rng(seed)
    time, count = time or max(lengths), len(lengths)
    ends = np.arange(time)[:, None] >= np.array(lengths) - 1

    def floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    def arrays(agents, obs, share_obs=None, common_share_obs=False, discrete=None, continuous=None, avail_acts=False):
        own = {"obs": floats(time + 1, count, agents, obs), "rewards": floats(time, count, agents, 1)}
        own |= {"dones": rng.integers(2, size=(time, count, agents, 1)), "dones_env": ends[..., None].copy()}
        if share_obs:
            own["share_obs"] = floats(time + 1, count, *([] if common_share_obs else [agents]), share_obs)
        if avail_acts:
            own["avail_acts"] = rng.integers(2, size=(time + 1, count, agents, np.sum(discrete)))
        if continuous:
            return own | {"acts": floats(time, count, agents, continuous)}
        return own | {"acts": rng.integers(discrete, size=(time, count, agents, np.size(discrete)))}

    return {name: arrays(**policy) for name, policy in policies.items()}
