"""The actor that runs a sampler's function, in its process's main thread."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from shm_replay import __version__
from shm_replay.errors import ReplayError
from shm_replay.integrations.ray.client import GatewayClient
from shm_replay.launch import worker
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.link import Link
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.shm.names import Identity


class Sampler:
    def introduce(self) -> dict[str, Any]:
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return {"host": host, "pid": os.getpid(), "version": __version__}

    def run(self, job: Job, number: int, gateway: Any, token: str, specs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns once more what must reach the launcher even if a gateway died with it."""
        folder = Path(tempfile.gettempdir(), f"shm_replay-{token}-{job.index}", job.folder.name)
        job = replace(job, folder=folder, target=replace(job.target, folder=job.target.folder.absolute()))
        assert job.placement is not None
        _keep_sockets_from_children()
        for name in (name for name, value in job.environment.items() if value is None):
            os.environ.pop(name, None)
        sys.breakpointhook = _pass_over_breakpoint
        link = Link()
        failure: str | None = None  # the heartbeat tells of it, since the last steps may be held back for long
        client = GatewayClient(
            gateway,
            number,
            {Identity(job.run, token, "buffer", name): BufferSpec.from_json(spec) for name, spec in specs.items()},
            [Identity(job.run, token, "weights", name) for name in job.weights],
            batch_rows=job.placement.batch_rows,
            batch_seconds=job.placement.batch_seconds,
            messages=lambda: ([{"failure": failure}] if failure else []) + link.take_messages(),
            stop=link.begin_stopping,
        )
        failure = worker.call(job, link, lambda: (client.buffers, client.weights), None)
        if failure and failure.splitlines()[-1].startswith(("ModuleNotFoundError", "FileNotFoundError")):
            failure += (
                f". The node {self.introduce()['host']} has only its own libraries and files, and a copy of the "
                "target's folder less what .gitignore or .rayignore lists."
            )
        try:
            client.close()
        except ReplayError as error:
            failure = failure or f"{type(error).__name__}: {error}"
        if failure is None or job.restarts >= job.most_restarts:
            shutil.rmtree(folder.parent, ignore_errors=True)
        return {"failure": failure, "stop": link.reason, "accepted": client.accepted}


def _pass_over_breakpoint(*_: object, **__: object) -> None:
    """Ray's own would wait for `ray debug`, unseen."""
    _say_once("a sampler goes on without its debugger: on Ray it has no terminal. Run its group without ray.")


@functools.cache
def _say_once(text: str) -> None:
    print(text, file=sys.stderr)


def _keep_sockets_from_children() -> None:
    """Ray learns of this process's death when its sockets close, so a forked child must not hold them open."""

    def sockets() -> set[tuple[int, str]]:
        found = set()
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                found.add((int(link.name), os.readlink(link)))
        return {(descriptor, name) for descriptor, name in found if descriptor > 2 and name.startswith("socket:")}

    def let_go() -> None:
        with open(os.devnull, "rb+") as nothing:
            for descriptor, _ in rays & sockets():
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    rays = sockets()
    os.register_at_fork(after_in_child=let_go)
