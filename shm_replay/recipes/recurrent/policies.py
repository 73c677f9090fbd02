"""Which fields hold an episode of several policies, and how to recognise them in a buffer."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shm_replay.errors import InvalidInput, choices
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.fields import Field

_KEYS = ("agents", "obs", "share_obs", "common_share_obs", "discrete", "continuous", "avail_acts")


@dataclass(frozen=True)
class Series:
    """One of the arrays that go in and come out."""

    agents: int | None  # None if it is stored once for all of them
    width: int
    extra: int = 0  # 1 if it also has a value after the last step
    pad: int = 0
    finite: bool = False

    def field(self, steps: int) -> Field:
        agents = () if self.agents is None else (self.agents,)
        return Field("float32", (*agents, steps + self.extra, self.width), pad=self.pad, finite=self.finite)


@dataclass(frozen=True)
class Policy:
    series: dict[str, Series]
    widths: tuple[int, ...]  # of the parts of a discrete action; none if it is continuous

    def fields(self, steps: int) -> dict[str, Any]:
        fields: dict[str, Any] = {name: series.field(steps) for name, series in self.series.items()}
        # Count, mean and sum of squared deviations, so that normalising never has to read an episode's rewards.
        fields["reward_moments"] = Field("float64", 3, finite=True)
        if self.widths:
            # How often each action was taken. Its shapes are how a writer in any process learns the widths.
            fields["act_counts"] = tuple(Field("float32", width) for width in self.widths)
        return fields


def _policy(name: str, given: object) -> Policy:
    subject = f'policy "{name}"'
    if not isinstance(given, Mapping):
        raise InvalidInput(
            f'{subject} is described by a mapping, such as {{"agents": 3, "obs": 18, "discrete": 5}}, '
            f"but got {reprlib.repr(given)}."
        )
    for key in given:
        if key not in _KEYS:
            raise InvalidInput(f"{subject} has the unknown key {key!r}. {choices(key, _KEYS, 'keys')}")
    settings = {key: value for key, value in given.items() if value is not None}
    if ("discrete" in settings) == ("continuous" in settings):
        raise InvalidInput(
            f'{subject} needs one of "discrete" (the number of actions, or a list of them) and "continuous" '
            f"(the size of an action), but got {'both' if 'discrete' in settings else 'neither'}."
        )

    def size(key: str) -> int:
        return options.whole(settings.get(key), f'"{key}" of {subject}', 1)

    def flag(key: str) -> bool:
        return options.flag(False if settings.get(key) is None else settings[key], f'"{key}" of {subject}')

    widths: tuple[int, ...] = ()
    if (discrete := settings.get("discrete")) is not None:
        parts = discrete.tolist() if hasattr(discrete, "tolist") else discrete  # MultiDiscrete.nvec
        parts = parts if isinstance(parts, list | tuple) and parts else [parts]
        widths = tuple(options.whole(part, f'each number in "discrete" of {subject}', 1) for part in parts)
    agents, act = size("agents"), sum(widths) or size("continuous")
    series = {"obs": Series(agents, size("obs"), extra=1)}
    if flag("common_share_obs") or "share_obs" in settings:
        series["share_obs"] = Series(None if flag("common_share_obs") else agents, size("share_obs"), extra=1)
    series["acts"] = Series(agents, act)
    series["rewards"] = Series(agents, 1, finite=True)  # one NaN would spoil the mean of all episodes
    series["dones"] = Series(agents, 1, pad=1)
    series["dones_env"] = Series(None, 1, pad=1)
    if flag("avail_acts"):
        if not widths:
            raise InvalidInput(f'{subject} has continuous actions, so it cannot have "avail_acts". Remove that key.')
        series["avail_acts"] = Series(agents, act, extra=1, pad=1)
    return Policy(series, widths)


def recurrent_fields(policies: Mapping[str, Mapping[str, Any]], *, steps: int) -> dict[str, Any]:
    """The fields of a buffer whose rows are episodes of at most `steps` steps, for `Manager.create`.

    `policies` maps each policy's name to these keys:

    - `agents` and `obs`: how many agents it controls, and the size of one's observation.
    - `discrete`: the number of actions, or a list of such numbers. Or `continuous`: the size of an action.
    - `share_obs`: the size of a shared observation, if there is one. With `common_share_obs` it is stored once.
    - `avail_acts`: whether to store which actions are available.
    """
    steps = options.whole(steps, "steps", 1)
    if not isinstance(policies, Mapping) or not policies or not all(isinstance(name, str) for name in policies):
        raise InvalidInput(
            'policies must map names to descriptions, as in {"team": {"agents": 3, "obs": 18, "discrete": 5}}, '
            f"but got {reprlib.repr(policies)}."
        )
    return {name: _policy(name, given).fields(steps) for name, given in policies.items()}


def _recognise(name: str, fields: Any) -> Policy:
    agents, _, obs = fields["obs"].shape
    given = {"agents": agents, "obs": obs, "avail_acts": "avail_acts" in fields}
    if "share_obs" in fields:
        shape = fields["share_obs"].shape
        given |= {"share_obs": shape[-1], "common_share_obs": len(shape) == 2}
    if "act_counts" in fields:
        return _policy(name, given | {"discrete": [part.shape[0] for part in fields["act_counts"]]})
    return _policy(name, given | {"continuous": fields["acts"].shape[-1]})


def layout_of(buffer: Buffer, user: str) -> tuple[int, dict[str, Policy]]:
    """The steps and the policies that `recurrent_fields` was given."""
    if not isinstance(buffer, Buffer):
        raise InvalidInput(f"{user} takes a Buffer, from Manager.create or attach, but got {reprlib.repr(buffer)}.")
    fields = buffer.fields
    try:
        steps = next(iter(fields.values()))["dones_env"].shape[0]
        policies = {name: _recognise(name, own) for name, own in fields.items()}
        if fields == {name: policy.fields(steps) for name, policy in policies.items()}:
            return steps, policies
    except (TypeError, LookupError, ValueError, AttributeError):
        pass
    raise InvalidInput(
        f"{user} needs the fields of recurrent_fields() and no others, but {buffer.address} has "
        f"{reprlib.repr(fields)}. Create it from those, without episodic=True."
    )


def unknown_policy(name: object, policies: Mapping[str, Policy], address: str) -> InvalidInput:
    return InvalidInput(f"{address} has no policy {name!r}. {choices(name, policies, 'policies')}")
