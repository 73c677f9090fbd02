"""What runs in a worker's process, around the user's function."""

import faulthandler
import fcntl
import io
import os
import random
import select
import signal
import socket
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from shm_replay import Buffer, Weights, attach, attach_weights
from shm_replay.errors import Closed
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.sending import unpack
from shm_replay.launch.context import Context
from shm_replay.launch.debugging import Loan, examine, serve_breakpoints
from shm_replay.launch.link import Link, SocketLink

# A worker starts with these blocked, and keeps them so until it has handlers.
LAUNCHERS_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP, signal.SIGUSR1})


Members = Callable[[], tuple[Mapping[str, Buffer], Mapping[str, Weights]]]


def main(job: Job, terminal: int | None, *plumbing: int) -> None:
    """The process's entry."""
    link = SocketLink(settle_in(*plumbing))  # its threads keep the signals blocked, so they go to this one
    # A scheduler signals every process of a job at once, and that should be an orderly stop too.
    take_signals(lambda name: link.ask_to_stop(f"it got {name}"))
    if terminal is not None:
        os.set_inheritable(terminal, False)
    serve_breakpoints(loan := Loan(link, terminal))
    failure = call(job, link, lambda: _attach(job), partial(examine, loan=loan) if job.post_mortem else None)
    link.close(failure=failure)
    sys.exit(0 if failure is None else 1)


def settle_in(channel: int, lifeline: int) -> socket.socket:
    """For each child of the launcher. Returns the channel."""
    for descriptor in (channel, lifeline):
        os.set_inheritable(descriptor, False)
    _die_with_launcher(lifeline)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Whole lines, at once: those of several workers do not mix, and a kill loses none.
            stream.reconfigure(line_buffering=True, write_through=False)
    faulthandler.enable(2)  # a crash in native code then shows the line of Python that led to it
    return socket.socket(fileno=channel)


def call(job: Job, link: Link, members: Members, debug: Callable[[BaseException, str], None] | None) -> str | None:
    """Run the user's function. Returns the traceback, if it failed."""
    try:
        _call(job, link, *members())
    except BaseException as error:
        if not _is_clean_end(error, link):
            failure = _traceback(error)
            if debug:
                debug(error, failure)
            return failure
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
    if job.script:
        job.script.import_as_main()
    loaded = job.target.load()
    given, args = unpack(job.packed)
    function = given or loaded
    assert function is not None
    random.seed(job.seed)
    np.random.seed(job.seed)
    function(context, **args)


def _die_with_launcher(lifeline: int) -> None:
    """Have the kernel kill this process group when the launcher's end of the pipe closes, for any reason.

    Unlike a watching thread this needs no GIL, and unlike PR_SET_PDEATHSIG it reaches the worker's children.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    poll = select.poll()
    poll.register(lifeline)
    if poll.poll(0):  # it closed while this process was starting
        os._exit(1)


def take_signals(stop: Callable[[str], None]) -> None:
    """`stop` is told the name of a signal that asks this process to end."""
    for number in LAUNCHERS_SIGNALS:
        signal.signal(number, signal.signal(number, signal.SIG_IGN))  # drops what was meant for the launcher
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: stop(signal.Signals(caught).name))
    os.register_at_fork(after_in_child=_restore_signals)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # which its own children inherit
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # this group is in the background, yet may print
    signal.pthread_sigmask(signal.SIG_UNBLOCK, LAUNCHERS_SIGNALS)


def _restore_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_clean_end(error: BaseException, link: Link) -> bool:
    if isinstance(error, SystemExit):
        return error.code in (None, 0)
    return isinstance(error, Closed | BdbQuit) and link.stopping


def _traceback(error: BaseException) -> str:
    """The traceback from the user's function down."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
