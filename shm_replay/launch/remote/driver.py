"""The process that is the run's Ray job: it owns the gateway and the samplers' actors, so Ray ends them when it ends.

It is not the launcher itself, because Ray takes over signals, cannot be interrupted while it connects, and exits when
it loses its cluster. The launcher sends pairs of a command and its argument. This answers in lines of JSON.
"""

import json
import logging
import os
import queue
import signal
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shm_replay import __version__
from shm_replay.errors import ReplayError, Timeout
from shm_replay.integrations.ray.client import result_of
from shm_replay.integrations.ray.gateway import Digest, Gateway
from shm_replay.launch.config.cluster_plan import ClusterPlan
from shm_replay.launch.config.jobs import Job, Placement
from shm_replay.launch.process import THREAD_VARIABLES
from shm_replay.launch.remote.sampler import Sampler
from shm_replay.replay.waiting import Waiter

_TICK = 0.1
_RATE_PERIOD = 1.0
_LAST_WORDS = 0.6  # Ray takes this long to forward what the samplers printed last


@dataclass
class _Life:
    """One sampler, from one start to its end."""

    job: Job
    placement: Placement
    since: float = field(default_factory=time.monotonic)
    actor: Any = None
    pending: Any = None  # the result of introduce, then None while it is held back, then the result of run
    is_placed: bool = False
    has_failed: bool = False
    obstacle: str = ""  # what Ray said of the last try to place it
    accepted: int = 0
    counted: tuple[float, int] = (0.0, 0)  # when its rate was last taken, and at which count
    rate: float | None = None

    def seek_place(self) -> None:
        resources = dict(self.placement.resources)
        variables = {name: value for name, value in self.job.environment.items() if value is not None}
        options = ray.remote(Sampler).options(
            num_cpus=resources.pop("CPU", 0),
            num_gpus=resources.pop("GPU", 0),
            memory=int(resources.pop("memory", 0)) or None,
            resources=resources,
            runtime_env={"env_vars": dict.fromkeys(THREAD_VARIABLES, str(self.job.threads or 1)) | variables},
        )
        self.actor = options.remote()
        self.pending = self.actor.introduce.remote()


class Driver:
    def __init__(
        self,
        plan: ClusterPlan,
        token: str,
        specs: Mapping[str, Any],
        commands: queue.SimpleQueue[Any],
        channel: socket.socket,
    ) -> None:
        self._plan, self._token, self._specs, self._commands, self._channel = plan, token, specs, commands, channel
        self._gateway: Any = None
        self._gateway_pid: int | None = None
        self._lives: dict[int, _Life] = {}
        self._ending: dict[int, tuple[_Life, str | None]] = {}  # with how each died, if it did
        self._last_placed = 0.0
        self._released = self._stopping = self._closing = False

    def run(self) -> None:
        try:
            self._connect()
            while not self._closing:
                self._obey()
                self._watch()
                self._brief()
                time.sleep(_TICK)
            time.sleep(_LAST_WORDS if self._released else 0)
        except (ReplayError, RayError) as error:
            self._say(failure=str(error) if isinstance(error, ReplayError) else f"Ray failed: {_gist(error)}")
        finally:
            ray.shutdown()

    def _say(self, **message: Any) -> None:
        self._channel.sendall(json.dumps(message).encode() + b"\n")

    def _connect(self) -> None:
        plan, handler = self._plan, signal.getsignal(signal.SIGTERM)
        code = {"working_dir": str(plan.code), "excludes": list(plan.left_out)} if plan.code else None
        # For a Ray that starts here. By default its workers give way to all else, and the learners would starve them.
        os.environ.setdefault("RAY_worker_niceness", "0")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(plan.address, runtime_env=code, include_dashboard=False, logging_level=logging.ERROR)
        except Exception as error:
            cause = _gist(error)
            if "working_dir" in str(error) or "Package size" in str(error):
                cause += f" To send less of {plan.code}, list the rest in a .rayignore there."
            raise ReplayError(f"could not use Ray at {plan.address or 'its default address'}: {cause}") from None
        signal.signal(signal.SIGTERM, handler)
        self._say(connected=ray.get_runtime_context().gcs_address)

    def _obey(self) -> None:
        while not self._commands.empty():
            command, argument = self._commands.get()
            if command == "start":
                self._start(*argument)
            elif command == "kill" and argument in self._lives:
                self._end(argument, None)
            self._released |= command == "release"
            self._stopping |= command == "stop"
            self._closing |= command == "close"

    def _start(self, number: int, job: Job) -> None:
        assert job.placement is not None
        if self._gateway is None:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "max_concurrency": 1_000_000}
            gateway = ray.remote(Gateway).options(scheduling_strategy=here, **options)
            self._gateway = gateway.remote(job.run, self._token, job.buffers, job.weights)
        self._lives[number] = _Life(job, job.placement)
        try:
            self._lives[number].seek_place()
        except ValueError as error:
            why = "".join(map(str, error.args))
            raise ReplayError(f"Ray refuses the ray.resources of {job}, so change them. Ray says: {why}") from None

    def _watch(self) -> None:
        pending = [life.pending for life in self._lives.values() if life.pending is not None]
        done = set(ray.wait(pending, num_returns=len(pending), timeout=0)[0]) if pending else set()
        for number, life in list(self._lives.items()):
            waited = time.monotonic() - max(life.since, self._last_placed)
            if life.is_placed and life.pending in done:
                self._conclude(number, life)
            elif self._stopping and (life.pending is None or not life.is_placed):
                self._end(number, None)
            elif life.pending in done and not life.obstacle:  # however long the gateway has kept us from looking
                self._welcome(number, life)
            elif not life.is_placed and waited > life.placement.timeout:
                self._end(number, _no_place(life))
            elif life.pending in done:
                self._welcome(number, life)

    def _welcome(self, number: int, life: _Life) -> None:
        try:
            where = ray.get(life.pending)
        except RayError as error:
            life.obstacle = f" Ray says: {_gist(error)}"
            if getattr(error, "actor_init_failed", False):
                self._end(number, f"could not start on Ray. Is shm_replay installed on every node?{life.obstacle}")
            else:  # Ray takes a while to notice that a node has died, and that should cost no restart
                ray.kill(life.actor)
                life.seek_place()
            return
        if where["version"] != __version__:
            theirs = f"shm_replay {where['version']} on {where['host']}"
            self._end(number, f"found {theirs}, but this machine has {__version__}. Install the same on every node.")
            return
        life.is_placed, life.pending, self._last_placed = True, None, time.monotonic()
        self._say(sampler=number, placed={"host": where["host"], "pid": where["pid"]})

    def _conclude(self, number: int, life: _Life) -> None:
        try:
            result = ray.get(life.pending)
        except RayError as error:
            self._end(number, f"died on Ray, or its node did. Ray says: {_gist(error)}")
            return
        life.accepted = result["accepted"]
        for key in ("stop", "failure"):
            if result[key] is not None:
                self._pass_on(number, life, {key: result[key]})
        self._end(number, None)

    def _pass_on(self, number: int, life: _Life, message: dict[str, Any]) -> None:
        if not (life.has_failed and "failure" in message):  # which comes again and again
            self._say(sampler=number, **_with_rate(message, life))
        life.has_failed |= "failure" in message

    def _end(self, number: int, death: str | None) -> None:
        self._ending[number] = self._lives.pop(number), death
        ray.kill(self._ending[number][0].actor)

    def _why_not_wait(self) -> str | None:
        self._obey()
        return "the run has ended" if self._closing else None

    def _brief(self) -> None:
        if self._gateway is None:
            return
        timeout = self._plan.timeout if self._gateway_pid is None else None
        reference = self._gateway.brief.remote(list(self._lives), list(self._ending), self._stopping)
        try:
            digest: Digest = result_of(reference, Waiter("the launcher", timeout, self._why_not_wait))
        except Timeout:
            raise ReplayError(
                f"Ray did not start the gateway on this machine within {timeout:g} s. "
                "Look at the logs of its node, or raise ray.timeout."
            ) from None
        if digest.pid != self._gateway_pid:
            self._gateway_pid = digest.pid
            self._say(gateway=digest.pid)
        lives = self._lives | {number: life for number, (life, _) in self._ending.items()}
        for number, message in digest.messages:
            if number in lives:
                self._pass_on(number, lives[number], message)
        for number, stored in digest.stored.items():
            life, death = self._ending.pop(number)
            self._say(sampler=number, ended=death, lost=max(life.accepted - stored, 0))
        for number, life in self._lives.items():  # only now, when the gateway expects them
            if life.pending is None and self._released and not self._stopping:
                job = replace(life.job, target=self._plan.on_a_node(life.job.target))
                life.pending = life.actor.run.remote(job, number, self._gateway, self._token, self._specs)
                life.counted = time.monotonic(), 0


def _with_rate(message: dict[str, Any], life: _Life) -> dict[str, Any]:
    if "status" not in message:
        return message
    status, now = message["status"], time.monotonic()
    life.accepted = max(life.accepted, status.pop("accepted"))
    if (interval := now - life.counted[0]) >= _RATE_PERIOD:
        life.rate, life.counted = (life.accepted - life.counted[1]) / interval, (now, life.accepted)
    return {"status": status | {"adds_per_second": life.rate}}


def _no_place(life: _Life) -> str:
    free, total = ray.available_resources(), ray.cluster_resources()
    amounts = ", ".join(
        f"{name} {amount:g} ({free.get(name, 0):g} of the cluster's {total.get(name, 0):g} free)"
        for name, amount in life.placement.resources.items()
    )
    return (
        f"found no place on Ray within {life.placement.timeout:g} s. It needs, on one node: {amounts}. "
        f"Add nodes, or lower count or ray.resources. If the nodes are only slow, raise ray.timeout.{life.obstacle}"
    )


def _gist(error: Exception) -> str:
    """Ray's messages end with their cause."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
