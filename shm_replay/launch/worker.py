"""What runs in a sampler's or learner's process, around the user's function."""

import faulthandler
import fcntl
import io
import os
import random
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shm_replay import Buffer, Weights, attach, attach_weights
from shm_replay.errors import Closed
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.context import Context
from shm_replay.launch.link import Link, SocketLink

# A worker starts with these blocked, and keeps them so until it has left the launcher's process group.
TERMINAL_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP})


Members = Callable[[], tuple[Mapping[str, Buffer], Mapping[str, Weights]]]


def main(job: Job, channel: socket.socket, *plumbing: Any) -> None:
    """The process's entry."""
    settle_in(channel, *plumbing)
    link = SocketLink(channel)  # its threads keep the signals blocked, so they go to this one
    # A scheduler signals every process of a job at once, and that should be an orderly stop too.
    take_signals(lambda name: link.ask_to_stop(f"it got {name}"))
    failure = call(job, link, lambda: _attach(job))
    link.close(failure=failure)
    sys.exit(0 if failure is None else 1)


def settle_in(channel: socket.socket, lifeline: Any, output: Any, capture: tuple[int, ...]) -> None:
    """For each child of the launcher. `lifeline` and `output` are pipes; `output` replaces the captured descriptors."""
    os.setpgid(0, 0)
    _die_with_launcher(lifeline)
    _redirect(capture, output)
    faulthandler.enable(2)  # a crash in native code then shows the line of Python that led to it
    os.set_inheritable(channel.fileno(), False)


def call(job: Job, link: Link, members: Members) -> str | None:
    """Run the user's function. Returns the traceback, if it failed."""
    try:
        _call(job, link, *members())
    except BaseException as error:
        if not _is_clean_end(error, link):
            return _traceback(error)
    return None


def _attach(job: Job) -> tuple[dict[str, Buffer], dict[str, Weights]]:
    buffers = {name: attach(f"{job.run}/{name}") for name in job.buffers}
    return buffers, {name: attach_weights(f"{job.run}/{name}") for name in job.weights}


def _call(job: Job, link: Link, buffers: Mapping[str, Buffer], weights: Mapping[str, Weights]) -> None:
    context = Context(
        run=job.run,
        buffers=buffers,
        weights=weights,
        role=job.role,
        index=job.index,
        count=job.count,
        seed=job.seed,
        restarts=job.restarts,
        resumed=job.resumed_at is not None,
        _folder=job.folder,
        _link=link,
    )
    function = job.target.load()
    random.seed(job.seed)
    np.random.seed(job.seed)
    function(context, **job.args)


def _die_with_launcher(lifeline: Any) -> None:
    """Have the kernel kill this process group when the launcher's end of the pipe closes, for any reason.

    Unlike a watching thread this needs no GIL, and unlike PR_SET_PDEATHSIG it reaches the worker's children.
    """
    descriptor = os.dup(lifeline.fileno())  # stays open until the process ends
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    if lifeline.poll():  # it closed while this process was starting
        os._exit(1)
    lifeline.close()


def _redirect(descriptors: tuple[int, ...], pipe: Any) -> None:
    for descriptor in descriptors:
        os.dup2(pipe.fileno(), descriptor)
    pipe.close()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Whole lines, at once: those of several workers do not mix, and a kill loses none.
            stream.reconfigure(line_buffering=True, write_through=False)


def take_signals(stop: Callable[[str], None]) -> None:
    """`stop` is told the name of a signal that asks this process to end."""
    for number in TERMINAL_SIGNALS:
        signal.signal(number, signal.signal(number, signal.SIG_IGN))  # drops what was meant for the launcher
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: stop(signal.Signals(caught).name))
    os.register_at_fork(after_in_child=_restore_signals)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # this group is in the background, yet may print
    signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINAL_SIGNALS)


def _restore_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_clean_end(error: BaseException, link: Link) -> bool:
    if isinstance(error, SystemExit):
        return error.code in (None, 0)
    return isinstance(error, Closed) and link.stopping


def _traceback(error: BaseException) -> str:
    """The traceback from the user's function down."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
