"""The names of a run's segments and semaphores.

A run is `shm_replay.UID.RUN`. All that it owns is `shm_replay.UID.RUN:TOKEN:KIND:NAME`, where the token is
random, so a process that outlives its run can never reach the next run of that name by mistake. Likewise, a member
that takes the name of one that was removed has `:GENERATION` after it.
"""

import os
import re
from dataclasses import dataclass
from typing import Literal, get_args

from shm_replay.errors import InvalidInput
from shm_replay.shm import backing

MAX_NAME_BYTES = 80
Kind = Literal["buffer", "weights"]
Record = Literal["board", "board-next", "ledger"]  # what a launcher keeps in a run, beside its members


def check_name(name: object, what: str = "run") -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.\-]*", name):
        legal = re.sub(r"[^\w.]+", "-", name).lstrip(".-").rstrip("-") if isinstance(name, str) else ""
        example = f', as in "{legal}"' if 0 < len(legal.encode()) <= MAX_NAME_BYTES else ""
        raise InvalidInput(
            f"{name!r} cannot name a {what}. Use letters, digits and underscores, "
            f'and after the first character also "-" and "."{example}.'
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InvalidInput(
            f'the {what} name "{name[:20]}..." takes {len(name.encode())} bytes. Use {MAX_NAME_BYTES} at most.'
        )
    return name


def split_address(address: object, kind: Kind) -> tuple[str, str]:
    if not isinstance(address, str) or address.count("/") != 1:
        raise InvalidInput(
            f'expected "RUN/NAME", such as "demo/policy_0", but got {address!r}. '
            f"The runs are: {', '.join(runs()) or 'none'}."
        )
    run, name = address.split("/")
    return check_name(run), check_name(name, kind)


def run_segment(run: str) -> str:
    return f"shm_replay.{os.geteuid()}.{run}"


def record_segment(run: str, token: str, record: Record) -> str:
    return f"{run_segment(run)}:{token}:{record}"


def record_segments(run: str, token: str) -> list[str]:
    return [record_segment(run, token, record) for record in get_args(Record)]


@dataclass(frozen=True)
class Identity:
    """One buffer or set of weights of one run, for ever."""

    run: str
    token: str
    kind: Kind
    name: str
    generation: int = 0  # how many have had its name before

    @property
    def address(self) -> str:
        return f"{self.run}/{self.name}"

    @property
    def segment(self) -> str:
        """Also the name of its semaphore."""
        first = f"{run_segment(self.run)}:{self.token}:{self.kind}:{self.name}"
        return f"{first}:{self.generation}" if self.generation else first


def runs(*, with_remains: bool = False) -> list[str]:
    """This user's runs, alive or dead, and on request those of which only some parts are left."""
    files = backing.segments_after(run_segment("")) + backing.semaphores_after(run_segment(""))
    return sorted({name.partition(":")[0] for name in files if with_remains or ":" not in name})


def members(run: str, token: str, kind: Kind) -> dict[str, Identity]:
    """By name."""
    found = {}
    for rest in backing.segments_after(Identity(run, token, kind, "").segment):
        name, _, generation = rest.rpartition(":")
        name, generation = (name, generation) if name and generation.isdecimal() else (rest, "0")
        found[name] = Identity(run, token, kind, name, int(generation))
    return found


def owned_by(run: str, token: str | None) -> list[str]:
    """The names of the segments and semaphores of a run with this token, or with any."""
    prefix = f"{run_segment(run)}:{token + ':' if token else ''}"
    return [prefix + rest for rest in sorted({*backing.segments_after(prefix), *backing.semaphores_after(prefix)})]
