"""The live writer: another process, which fills a buffer and then adds to it at a steady rate."""

import contextlib
from collections.abc import Mapping
from typing import Any

import multiprocess
import numpy as np

import shm_replay as sr
from benchmarks.cliffs.setups import FALLEN, Setup

STEPS_A_SECOND, TICK = 10_000, 0.004
MOST_STREAMS = 4
PATIENCE = 120


def zeros(fields: Mapping[str, Any], leading: tuple[int, ...] = ()) -> dict[str, Any]:
    rows = {}
    for name, field in fields.items():
        if isinstance(field, Mapping):
            rows[name] = zeros(field, leading)
        elif field.varies:
            rows[name] = np.zeros((*leading, 3), field.dtype)
        else:
            rows[name] = np.zeros(leading + field.shape, field.dtype)
            if field.next:
                rows[f"next_{name}"] = rows[name]
    return rows


def can_ever_draw(window: Any, steps: np.ndarray, length: int) -> np.ndarray:
    """For each of these indexes in an episode of `length` steps."""
    if isinstance(window, sr.Episodes):
        return steps == 0
    if not isinstance(window, sr.Sequences):
        return steps >= 0
    fits = (steps >= window.burn_in) & (steps + window.length <= length)
    return (steps % window.stride == 0) & (fits | window.cross_episodes | (not window.full))


def settled(window: Any, written: int, length: int) -> int:
    """How many of a stream's steps no longer wait for later ones."""
    if isinstance(window, sr.Episodes) or any(getattr(window, name, 0) for name in ("to_go", "hindsight")):
        return written - written % length
    return written - max(getattr(window, name, 1) for name in ("length", "n_step", "distance"))


class Player:
    """Episodes of one length in several streams, which start one after another so that they do not end together."""

    def __init__(self, buffer: sr.Buffer, window: Any, length: int, held: int) -> None:
        # With more streams, no whole episode would stay stored until the next one ends.
        self.streams = max(min(MOST_STREAMS, int(held / length / 1.5)), 1)
        self._buffer, self._window, self._length = buffer, window, length
        self._writer = buffer.writer(streams=self.streams, timeout=0)
        self._next = -np.arange(self.streams) * (length // self.streams)  # each stream's next step
        self._ids = np.full((buffer.capacity // self.streams + length, self.streams), -1)
        self._learnt = np.zeros(self.streams, int)

    def play(self, count: int) -> None:
        """About `count` steps, unless the buffer holds the writer back."""
        steps = self._next + np.arange(-(-count // self.streams))[:, None]
        rows = zeros(self._buffer.fields, steps.shape)
        if self._buffer.episodic:
            rows["terminated"] = steps % self._length == self._length - 1
        with contextlib.suppress(sr.Timeout):
            ids = self._writer.extend(rows, active=steps >= 0)
            self._ids[steps % len(self._ids), np.arange(self.streams)] = ids
            self._next += len(steps)

    def learn(self) -> None:
        """Lower the priority of each row that can be drawn by now. The others keep the default, as in training."""
        for stream, written in enumerate(self._next.tolist()):
            start = max(self._learnt[stream], written - len(self._ids))
            steps = np.arange(start, settled(self._window, written, self._length))
            ids = self._ids[steps[can_ever_draw(self._window, steps, self._length)] % len(self._ids), stream]
            self._writer.update_priorities(ids[ids >= 0], FALLEN)
            self._learnt[stream] = start + len(steps)

    def fill(self, count: int, taken: bool) -> None:
        piece = max(min(count // 20, 1 << 16), 1)
        whole = isinstance(self._window, sr.Episodes)
        with self._buffer.reader(sr.Episodes(concatenate=True) if whole else None, uniform=True) as taker:
            for _ in range(count // piece):
                self.play(piece)
                while taken and taker.take(piece, at_least=0).size:
                    pass


def _serve(line: Any, buffer: sr.Buffer, setup: Setup, length: int, held: int, fill: int) -> None:
    player, fallen = Player(buffer, setup.window, length, held), False
    player.fill(fill, setup.taken)
    line.send(None)
    while True:
        asked = line.poll(TICK)
        count, falls = line.recv() if asked else (round(STEPS_A_SECOND * TICK), False)
        player.play(count)
        if fallen := fallen or falls:
            player.learn()
        if asked:
            line.send(None)


class Sampler:
    """Returns once it has written `fill` steps. held: how many the buffer keeps."""

    def __init__(self, buffer: sr.Buffer, setup: Setup, length: int, held: int, fill: int) -> None:
        context = multiprocess.get_context("fork")
        self._line, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, buffer, setup, length, held, fill), daemon=True)
        self._process.start()
        theirs.close()
        self._await()

    def _await(self) -> None:
        if not self._line.poll(PATIENCE):
            raise TimeoutError(f"the sampler has not answered for {PATIENCE} s")
        self._line.recv()

    def supply(self, count: int) -> None:
        """Write this many steps now, for a call that uses rows up."""
        self._line.send((count, False))
        self._await()

    def let_priorities_fall(self) -> None:
        self._line.send((1, True))
        self._await()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._line.close()
