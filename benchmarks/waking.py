"""How soon a call that has slept returns, and what its waiting costs: scripts/benchmark.sh waking

The delay lasts from the return of the call that is waited for, in one process, until the sleeper returns, in another.
That call wakes the sleeper before it returns, so the delay from its start is given too.
"""

import argparse
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import multiprocess
import numpy as np

import shm_replay as sr
from benchmarks.checking import require
from benchmarks.timing import Job, figure, machine, print_table

ASLEEP = (0.02, 0.04)  # seconds, drawn at random so that the call does not keep step with a sleeper's naps
FEEDING, PATIENCE = 0.001, 30.0
_FORK, _clock = multiprocess.get_context("fork"), time.perf_counter  # the clock is the same in every process


@dataclass(frozen=True)
class Wait:
    sleeper: Callable[[float], Job]  # given a timeout: the call that waits
    waker: Job  # lets one such call through


def _buffer(manager: sr.Manager, **options: Any) -> sr.Buffer:
    return manager.create("rows", {"obs": sr.Field("float32", 4)}, capacity=10_000, **options)


def _adding(buffer: sr.Buffer, timeout: float) -> Job:
    return functools.partial(buffer.writer(timeout=timeout).add, obs=np.ones(4, "f4"))


def _taking(buffer: sr.Buffer, timeout: float) -> Job:
    return functools.partial(buffer.reader().take, 1, timeout=timeout)


def _sampling(buffer: sr.Buffer, timeout: float) -> Job:
    return functools.partial(buffer.reader().sample, 1, timeout=timeout)


def _on_buffer(sleeper: Callable[..., Job], waker: Callable[..., Job], **options: Any) -> Callable[[sr.Manager], Wait]:
    def make(manager: sr.Manager) -> Wait:
        buffer = _buffer(manager, **options)
        _adding(buffer, PATIENCE)()
        return Wait(functools.partial(sleeper, buffer), waker(buffer, PATIENCE))

    return make


def _on_weights(manager: sr.Manager) -> Wait:
    arrays = {"w": np.ones(1000, "f4")}
    weights = manager.create_weights("policy", example=arrays)
    return Wait(
        lambda timeout: lambda: weights.wait(newer_than=weights.version, timeout=timeout),
        lambda: weights.publish(arrays),
    )


def _on_semaphore(_: sr.Manager) -> Wait:
    semaphore = _FORK.Semaphore(0)

    def acquire(timeout: float) -> None:
        if not semaphore.acquire(timeout=timeout):
            raise TimeoutError

    return Wait(lambda timeout: functools.partial(acquire, timeout), semaphore.release)


WAITS = {
    "take": _on_buffer(_taking, _adding),
    "sample, rate-limited": _on_buffer(_sampling, _adding, rate_limit=sr.RateLimit(1, 8)),
    "add, rate-limited": _on_buffer(_adding, _sampling, rate_limit=sr.RateLimit(1, 8)),
    "add, under back-pressure": _on_buffer(_adding, _taking, back_pressure="steps"),
    "weights.wait, 4 kB": _on_weights,
    "a bare semaphore": _on_semaphore,  # what the system takes to wake any process
}


def _use_up(wait: Wait) -> None:
    """Until the next call would have to wait."""
    call, deadline = wait.sleeper(0), _clock() + PATIENCE
    with contextlib.suppress(TimeoutError):
        while _clock() < deadline:
            call()
        raise AssertionError("the call never has to wait")


@contextlib.contextmanager
def _in_child(reports: Callable[[], Iterator[Any]]) -> Iterator[Callable[[], Any]]:
    """Gives a function that waits for the child's next report."""
    ours, theirs = _FORK.Pipe()
    child = _FORK.Process(target=lambda: list(map(theirs.send, reports())), daemon=True)
    child.start()
    theirs.close()

    def receive() -> Any:
        require(ours.poll(PATIENCE), "the sleeper did not answer")
        return ours.recv()

    try:
        yield receive
    finally:
        child.kill()
        child.join(PATIENCE)
        ours.close()


def _share_of_core(work: Job) -> float:
    start, used = _clock(), time.process_time()
    work()
    return (time.process_time() - used) / (_clock() - start)


def delays(wait: Wait, count: int) -> np.ndarray:
    """In microseconds, from the start of each waking call and from its return."""

    def reports() -> Iterator[float]:
        call = wait.sleeper(PATIENCE)
        _use_up(wait)
        yield _clock()
        while True:
            call()
            yield _clock()

    spans = []
    with _in_child(reports) as receive:
        receive()
        for pause in np.random.default_rng(0).uniform(*ASLEEP, count):
            time.sleep(pause)
            start = _clock()
            wait.waker()
            end = _clock()
            spans.append(receive() - np.array([start, end]))
    require(
        min(from_start for from_start, _ in spans) > 0, "the sleeper returned before the call that it should wait for"
    )
    return np.array(spans).T * 1e6


def idle_share(wait: Wait, seconds: float) -> float:
    def time_out(call: Job) -> None:
        with contextlib.suppress(TimeoutError):
            call()
            raise AssertionError("the call did not wait")

    def reports() -> Iterator[float]:
        _use_up(wait)
        yield _share_of_core(functools.partial(time_out, wait.sleeper(seconds)))

    with _in_child(reports) as receive:
        return receive()


def fed_share(wait: Wait, seconds: float) -> float:
    count = round(seconds / FEEDING)

    def reports() -> Iterator[float | None]:
        call = wait.sleeper(PATIENCE)
        _use_up(wait)
        yield None
        yield _share_of_core(lambda: [call() and None for _ in range(count)])

    with _in_child(reports) as receive:
        receive()
        for moment in _clock() + FEEDING * np.arange(1, count + 1):
            time.sleep(max(moment - _clock(), 0))
            wait.waker()
        return receive()


def measure(name: str, count: int, seconds: float) -> list[str]:
    def afresh(part: Callable[[Wait, Any], Any], amount: float) -> Any:
        with sr.Manager() as manager:
            return part(WAITS[name](manager), amount)

    from_start, from_end = afresh(delays, count)
    percentiles = [*np.percentile(from_end, [50, 90]), np.median(from_start)]
    fed = f"{afresh(fed_share, seconds):.1%}" if name in ("take", "a bare semaphore") else ""
    return [name, *map(figure, percentiles), f"{afresh(idle_share, seconds):.2%}", fed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="how often each sleeper is woken")
    parser.add_argument("--seconds", type=float, default=3.0, help="how long each share of a core is measured")
    arguments = parser.parse_args()
    print(f"Woken {arguments.count} times, after {ASLEEP[0] * 1e3:.0f} to {ASLEEP[1] * 1e3:.0f} ms. {machine()}\n")
    head = [
        "sleeper",
        "delay, median µs",
        "delay, p90 µs",
        "from its start, median µs",
        "of a core, idle",
        "of a core, fed every ms",
    ]
    print_table(head, (measure(name, arguments.count, arguments.seconds) for name in WAITS))


if __name__ == "__main__":
    main()
