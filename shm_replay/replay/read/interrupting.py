"""Keeping Ctrl-C alive during work that is one long call."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")
_QUICKLY_SORTED = 1 << 18


def interruptibly(work: Callable[[], _Result], rows: int) -> _Result:
    """For a sort, or one huge row, which cannot be cut into pieces. It runs in a thread, so that this one sees signals.

    rows: how many could be sorted in the same time.
    """
    if rows <= _QUICKLY_SORTED:
        return work()
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)  # an executor's would hold up the exit
    thread.start()
    while not outcome.done():
        thread.join(0.02)
    return outcome.result()
