"""Drawing the next batches, and moving them to the device, while the learner trains on this one."""

import atexit
import contextlib
import itertools
import math
import os
import queue
import reprlib
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from shm_replay.closing import Closing
from shm_replay.errors import Closed, InvalidInput
from shm_replay.integrations.torch._drawing import Beta, Drawing, Transform
from shm_replay.integrations.torch._tensors import Device, TensorBatch, as_device, map_tensors
from shm_replay.replay import options
from shm_replay.replay.out import Blank
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.schema.values import Array
from shm_replay.replay.source import Drawable
from shm_replay.replay.waiting import Waiter, watcher

_POLL = 0.05  # how soon the learner notices that the thread has ended


class Prefetcher(Closing):
    """An endless iterator of `TensorBatch`es, which a thread draws from `reader`, which is any source.

    batch_size: as for `Reader.sample`.
    device: where the batches go; by default the CPU. For CUDA they are gathered straight into pinned memory, or copied
        there if the source takes no `out`. They go on a stream of their own, and have arrived when you get them. Use
        them on the stream that is current at `next`.
    beta: a number, or a function of the batch's number, such as `sr.LinearSchedule`.
    transform: applied to each numpy batch, in the thread. If it returns a plain dict, that gets the ids and weights.
    ahead: how many batches are drawn before they are asked for. They miss that many priority updates.
    timeout: how long `next` waits. After a Timeout it can be called again.
    """

    def __init__(
        self,
        reader: Drawable[Mapping[str, Any]],
        batch_size: int,
        *,
        device: Device = None,
        beta: Beta = 0.4,
        transform: Transform | None = None,
        ahead: int = 2,
        timeout: float | None = None,
    ) -> None:
        if not hasattr(reader, "sample"):
            raise InvalidInput(f"Prefetcher draws from a reader, but got {reprlib.repr(reader)}. Pass buffer.reader().")
        self._timeout = options.seconds(timeout)
        drawing, ahead = Drawing(batch_size, beta, transform), options.whole(ahead, "ahead", 1, 1024)
        self._thread = _Thread(reader, drawing, as_device(device), ahead)
        # The thread does not refer to this object, so dropping it stops the thread too. That must not wait:
        # the garbage collector runs in any thread, under any lock.
        self._finalizer = weakref.finalize(self, self._thread.stop)
        self._thread.start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> TensorBatch:
        thread = self._thread
        if thread.pid != os.getpid():
            raise Closed("a Prefetcher does not cross a fork. Make another in this process.")
        waiter = Waiter("a Prefetcher", self._timeout, lambda: None)
        while not thread.stopping:
            has_ended, remaining = not thread.is_alive(), waiter.remaining()  # first, so that its last batch is seen
            with contextlib.suppress(queue.Empty):
                return thread.take(_POLL if remaining is None else min(_POLL, remaining))
            if has_ended and thread.failure:
                self._finalizer.detach()  # it would keep the traceback, and so this object
                raise thread.failure
            waiter.pause(lambda: thread.awaited(), rest=False)
        raise Closed("this Prefetcher is closed.")

    def close(self) -> None:
        """Stop the thread, and drop the batches drawn ahead. The reader remains the caller's to close."""
        self._thread.finish()


class _Thread(threading.Thread):
    def __init__(
        self, source: Drawable[Mapping[str, Any]], drawing: Drawing, device: torch.device | None, ahead: int
    ) -> None:
        super().__init__(name="shm_replay prefetcher", daemon=True)
        self._source, self._drawing, self._device = source, drawing, device
        is_cuda = device is not None and device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if is_cuda else None  # type: ignore[no-untyped-call]
        self._ready: queue.SimpleQueue[TensorBatch] = queue.SimpleQueue()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()  # only hints, since Ctrl-C can lose one
        self._ahead, self.pid = ahead, os.getpid()
        self.stopping = False
        self.awaited: Callable[[], str] = _next_batch
        self.failure: BaseException | None = None

    def run(self) -> None:
        watcher.set(self._watch)
        try:
            if self._stream is not None:
                torch.cuda.set_device(self._device)  # a new thread starts on the first GPU
            blanks = self._drawing.blanks(self._source) if _needs_pinning(self._device) else None
            for number in itertools.count():
                self._wait_for_room()
                if self.stopping:
                    return
                # They are the batch's until `_moved` has returned, and by then the device has its copy.
                out = {"out": nest((blank.path, _pinned(blank)) for blank in blanks)} if blanks else {}
                batch = self._drawing.sample(self._source, number, None, **out)
                self.awaited = _next_batch
                self._ready.put(self._moved(self._drawing.tensors(batch)))
                del batch, out  # or its memory could not be recycled for the next
        except BaseException as error:
            # Raised from next(), this one would end the learner's loop without a word.
            self.failure = RuntimeError("drawing raised StopIteration") if isinstance(error, StopIteration) else error

    def _wait_for_room(self) -> None:
        while not self.stopping and (self._ready.qsize() >= self._ahead or not self._wakeups.empty()):
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=_POLL)

    def _watch(self, awaited: Callable[[], str]) -> str | None:
        self.awaited = awaited
        return "its Prefetcher was closed" if self.stopping else None

    def _moved(self, batch: TensorBatch) -> Any:
        device = self._device
        if self._stream is None:
            return batch if device is None else map_tensors(lambda tensor: tensor.to(device), batch)
        with torch.cuda.stream(self._stream):
            # pin_memory() copies what is not pinned yet. PyTorch keeps that copy until the device has it.
            moved = map_tensors(
                lambda tensor: (tensor.pin_memory() if tensor.is_cpu else tensor).to(device, non_blocking=True), batch
            )
        self._stream.synchronize()  # only this thread waits
        return moved

    def take(self, timeout: float) -> TensorBatch:
        batch = self._ready.get(timeout=timeout)
        self._wakeups.put(None)
        if self._stream is not None:
            map_tensors(_keep_for_current_stream, batch)
        return batch

    def stop(self) -> None:
        self.stopping = True
        self._wakeups.put(None)

    def finish(self) -> None:
        self.stop()
        if self is not threading.current_thread():
            self.join()
        self._ready = queue.SimpleQueue()


@atexit.register
def _finish_all() -> None:
    """A thread that is inside PyTorch as the interpreter ends can abort the process."""
    for thread in threading.enumerate():
        if isinstance(thread, _Thread):
            thread.finish()


def _needs_pinning(device: torch.device | None) -> bool:
    return device is not None and device.type == "cuda"


def _pinned(blank: Blank) -> Array:
    """PyTorch keeps the blocks that it has pinned, and hands them out again once nothing refers to them."""
    size = math.prod(blank.shape) * blank.dtype.itemsize
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy().view(blank.dtype).reshape(blank.shape)


def _next_batch() -> str:
    return "the next batch"


def _keep_for_current_stream(tensor: Tensor) -> Tensor:
    """Else its memory would go back to the copying stream while the learner's kernels were still reading it."""
    tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return tensor
