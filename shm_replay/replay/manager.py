"""The owner of a run: it creates the buffers and weights, and removes their names."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NoReturn

from shm_replay.closing import Closing
from shm_replay.errors import Closed, InvalidInput, NotFound, choices
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.checkpoint.atomic import PathLike
from shm_replay.replay.checkpoint.loading import restore, spec_with
from shm_replay.replay.checkpoint.saving import Saved, save
from shm_replay.replay.disk.keeping import Keeper
from shm_replay.replay.pace import RateLimit
from shm_replay.replay.priorities import Prioritized
from shm_replay.replay.schema.fields import Field, Fields
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.store import Store, create_store
from shm_replay.replay.weights import MAX_PUBLISHERS, Weights
from shm_replay.shm.exiting import AtExit
from shm_replay.shm.folder import folder_path
from shm_replay.shm.memory import check_room
from shm_replay.shm.names import Identity, Kind, check_name
from shm_replay.shm.run import OwnedRun
from shm_replay.shm.segment import Segment
from shm_replay.shm.shortages import explaining_shortages


class Manager(Closing):
    """Owns the run `name` (a random one by default) until it is closed or the process exits.

    If its process is killed, the run stays, to be inspected; the next manager of that name replaces it.

    name: by default a random one.
    replace: first close this process's own manager of that name, if it has one, as when a notebook's cell is run again.
    """

    _open: ClassVar[dict[str, "Manager"]] = {}  # by name

    @explaining_shortages("start a run")
    def __init__(self, name: str | None = None, *, replace: bool = False) -> None:
        self._name = f"run-{os.urandom(4).hex()}" if name is None else check_name(name)
        if options.flag(replace, "replace") and (earlier := Manager._open.get(self._name)):
            earlier.close()
        self._run = OwnedRun(self._name)
        self._members: list[Buffer | Weights] = []
        self._keepers: dict[Identity, tuple[Keeper, Store]] = {}
        self._generations: Counter[tuple[Kind, str]] = Counter()
        self._closed = False
        self._guard = threading.RLock()  # or a close could miss the names that another thread is making
        self._at_exit = AtExit(self.close)
        Manager._open[self._name] = self

    @property
    def name(self) -> str:
        """The run's name."""
        return self._name

    @explaining_shortages("create a buffer")
    def create(
        self,
        name: str,
        fields: Fields,
        *,
        capacity: int,
        priority: Prioritized | Mapping[str, Prioritized] | None = None,
        eviction: Literal["fifo", "reservoir"] = "fifo",
        min_size: int = 1,
        episodic: bool = False,
        annotations: Mapping[str, Field] | None = None,
        compressed_bytes: int | None = None,
        rate_limit: RateLimit | None = None,
        back_pressure: Literal["steps", "episodes"] | None = None,
        seed: int | None = None,
        variable_bytes: int | None = None,
        consumers: Sequence[str] | None = None,
        folder: PathLike | None = None,
    ) -> Buffer:
        """Make a buffer and reserve all its memory, or its room on disk.

        name: the buffer's name. Other processes attach to it as `RUN/name`.
        fields: names to `Field`s, nested in dicts and tuples as needed.
        capacity: in rows. In an episodic buffer, each finished episode takes one more for its last `next_*` values.
        priority: a `Prioritized`, or a mapping of names to those, which makes a tree for each. None draws uniformly.
        eviction: "fifo" replaces the oldest row. "reservoir" keeps each of the n rows ever added with probability
            `capacity / n`.
        min_size: `sample` waits until this many steps are stored, the ring is full, or back-pressure has held a writer.
        episodic: add the fields `terminated` and `truncated`, and link steps so that windows can be cut.
        annotations: names to `Field`s that learners write with `Reader.annotate`.
        rate_limit: make samplers or learners wait when they get ahead of the others.
        back_pressure: writers wait rather than evict "steps", or "episodes", that no learner has taken.
        seed: of a reservoir's lottery, which it repeats.
        variable_bytes, or compressed_bytes: the memory for all values that are compressed or of any length. When it is
            used up, the oldest rows go. By default a quarter of the compressed fields' full size, plus 256 bytes
            for each value of any length. A small buffer gets more, up to 16 MB for each kind.
        consumers: names, under each of which every row is taken once.
        folder: keep it on disk, in this new or empty folder, which outlasts the run. See `open`.
        """
        spec = BufferSpec(
            fields,
            capacity=capacity,
            priority=priority,
            eviction=eviction,
            min_size=min_size,
            episodic=episodic,
            annotations=annotations,
            compressed_bytes=compressed_bytes,
            rate_limit=rate_limit,
            back_pressure=back_pressure,
            seed=seed,
            variable_bytes=variable_bytes,
            consumers=consumers,
        )
        return self._create(name, spec, folder)

    def _create(
        self, name: str, spec: BufferSpec, folder: PathLike | None, fill: Callable[[Store], None] | None = None
    ) -> Buffer:
        if folder is not None:
            return self._keep(
                name, folder, lambda keeper, identity, segment: keeper.create(identity, spec, segment, fill)
            )
        with self._new_member("buffer", name) as (identity, segment), segment:
            check_room(spec.nbytes, identity.address)
            segment.add_semaphore()
            buffer = Buffer(create_store(identity, spec, segment, fill))
            self._members.append(buffer)
            return buffer

    @explaining_shortages("open a folder")
    def open(self, name: str, folder: PathLike, *, progress: bool = False, **overrides: Any) -> Buffer:
        """Make the buffer `name` of what a folder holds, in place: after a close, a kill or a power cut.

        name: in this run. It need not be the one that it had.
        folder: one that was given to `create` or `load`.
        progress: show a bar if the rows have to be verified, as after a power cut and in a copy.
        overrides: another min_size or rate_limit, or other settings of its priority trees, for this run.
        """
        return self._keep(
            name, folder, lambda keeper, identity, segment: keeper.open(identity, segment, overrides, progress)
        )

    def _keep(self, name: str, folder: PathLike, take_up: Callable[[Keeper, Identity, Segment], Store]) -> Buffer:
        keeper = Keeper(folder_path(folder))
        with self._new_member("buffer", name) as (identity, segment), segment, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(keeper)
            segment.add_semaphore()
            buffer = Buffer(take_up(keeper, identity, segment))
            segment.mark_ready()
            self._members.append(buffer)
            self._keepers[identity] = keeper, buffer._store
            on_failure.pop_all()
            return buffer

    @explaining_shortages("create weights")
    def create_weights(self, name: str, *, example: Mapping[str, Any] | None = None, publishers: int = 1) -> Weights:
        """Make a place for a policy's weights.

        name: theirs, within the run. A buffer may have the same.
        example: arrays like those to come, to reserve the memory now and not at the first `publish`. It is that of
            `publishers + 2` copies.
        publishers: how many processes may be publishing at once.
        """
        publishers = options.whole(publishers, "publishers", 1, MAX_PUBLISHERS)
        with self._new_member("weights", name) as (identity, segment):
            segment.write_hint(publishers)
            weights = Weights(identity, segment)
            if example is not None:
                weights._lay_out(example, None)
            self._members.append(weights)
            return weights

    def save(self, path: PathLike, *, progress: bool = False) -> Saved:
        """Write all buffers and weights to one checkpoint, atomically, while the run goes on.

        path, progress: as for `Buffer.save`.
        """
        if self._closed:
            raise Closed(f'the manager of "{self._name}" is closed.')
        stores = [each._store for each in self._members if isinstance(each, Buffer)]
        return save(path, stores, {each.name: each for each in self._members if isinstance(each, Weights)}, progress)

    @explaining_shortages("load a buffer")
    def load(
        self,
        name: str,
        path: PathLike,
        *,
        source: str | None = None,
        progress: bool = False,
        folder: PathLike | None = None,
        **overrides: Any,
    ) -> Buffer:
        """Make the buffer `name` from a checkpoint. It appears whole or not at all.

        path: the checkpoint's file.
        source: which of the checkpoint's buffers; by default its only one, or the one called `name`.
        progress: show a bar.
        folder: as for `create`.
        overrides: another capacity, min_size, priority, variable_bytes or rate_limit, or more annotations.
            If the rows do not fit, the newest are kept. In a tree that is new, every row has a priority of 1.
        """
        with Archive(path) as archive:
            return self._load(archive, name, archive.buffer_named(name, source), overrides, progress, folder)

    def _load(
        self,
        archive: Archive,
        name: str,
        source: str,
        overrides: Mapping[str, Any],
        progress: bool,
        folder: PathLike | None = None,
    ) -> Buffer:
        spec = spec_with(archive.specs[source], overrides)
        return self._create(name, spec, folder, lambda store: restore(archive, source, store, progress))

    @explaining_shortages("load weights")
    def load_weights(self, name: str, path: PathLike, *, publishers: int = 1) -> Weights:
        """Make the weights `name` from a run's checkpoint. Their versions go on from the saved one.

        path: the checkpoint's file.
        publishers: as for `create_weights`.
        """
        with Archive(path) as archive, self._all_or_nothing():
            return self._load_weights(archive, name, publishers)

    def _load_weights(self, archive: Archive, name: str, publishers: int) -> Weights:
        version, arrays = archive.weights_named(name)
        weights = self.create_weights(name, publishers=publishers)
        if arrays:
            weights._resume(version, arrays)
        return weights

    @explaining_shortages("load a run")
    def load_run(
        self, path: PathLike, *, publishers: int = 1, progress: bool = False
    ) -> tuple[dict[str, Buffer], dict[str, Weights]]:
        """Make all of a checkpoint's buffers and weights, and return both by name. If one fails, none is left.

        path: the checkpoint's file.
        publishers: as for `create_weights`.
        progress: show a bar.
        """
        with Archive(path) as archive, self._all_or_nothing():
            buffers = {name: self._load(archive, name, name, {}, progress) for name in archive.buffers}
            return buffers, {name: self._load_weights(archive, name, publishers) for name in archive.weights}

    def remove(self, name: str | Buffer | Weights) -> None:
        """Take a buffer or weights out of the run, and free the name. Their handles get Closed.

        name: or the thing itself, which is needed if a buffer and weights share the name.
        The memory is freed when the last process lets go of it. A folder is flushed, and stays.
        """
        if not isinstance(name, str | Buffer | Weights):
            raise InvalidInput(f"remove() takes the name of a buffer or of weights, but got {name!r}.")
        if self._run.is_inherited:
            raise InvalidInput(f'only the process that made the manager of "{self._name}" can remove from the run.')
        with self._guard:
            if self._closed:
                raise Closed(f'the manager of "{self._name}" is closed.')
            if isinstance(name, str):
                found = [each for each in self._members if each.name == name]
            else:
                found, name = [each for each in self._members if each._identity == name._identity], name.address
                if not found and name.startswith(f"{self._name}/"):
                    raise NotFound(f"this {name} has been removed already, or is of an earlier run of that name.")
            if not found:
                known = choices(name, dict.fromkeys(each.name for each in self._members), "buffers and weights")
                raise NotFound(f'the run "{self._name}" has no such buffer or weights as "{name}". {known}')
            if len(found) > 1:
                raise InvalidInput(
                    f'the run "{self._name}" has both a buffer and weights called "{name}". Pass the Buffer or the '
                    "Weights in the place of the name."
                )
            self._generations[found[0]._identity.kind, found[0].name] += 1
            self._remove(found, alone=True)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        with self._guard:
            kept = len(self._members)
            try:
                yield
            except BaseException:
                self._remove(self._members[kept:])
                raise

    def _remove(self, members: Sequence[Buffer | Weights], *, alone: bool = False) -> None:
        """Close and unlink those of these that are still in the run. The caller holds the guard."""
        doomed = set(map(id, members))  # not by ==, which a later buffer of the same name would meet
        leaving = [each for each in self._members if id(each) in doomed]
        self._members = [each for each in self._members if id(each) not in doomed]
        for member in leaving:
            # Weights that another process laid out may find no room to be mapped here. Their waits end all the same.
            with contextlib.suppress(OSError):
                member._release(alone=alone)
            self._run.remove_member(member._identity)
        with contextlib.ExitStack() as sealing:  # after all are closed, as it waits for the disk
            for keeper, store in filter(None, [self._keepers.pop(each._identity, None) for each in leaving]):
                sealing.callback(keeper.seal, store)

    @contextlib.contextmanager
    def _new_member(self, kind: Kind, name: str) -> Iterator[tuple[Identity, Segment]]:
        """A new, empty segment, which is removed again if filling it fails."""
        check_name(name, kind)
        if self._run.is_inherited:
            raise InvalidInput(f'only the process that made the manager of "{self._name}" can add to the run.')
        with self._guard:
            if self._closed:
                raise Closed(f'the manager of "{self._name}" is closed.')
            identity = Identity(self._name, self._run.token, kind, name, self._generations[kind, name])
            with self._run.new_member(identity) as segment:
                yield identity, segment

    def close(self) -> None:
        """End every wait, remove the run's names, and flush its folders, which stay.

        The memory is freed when the last process lets go of it.
        """
        if self._run.is_inherited:
            return
        with self._guard:
            if self._closed:
                return
            self._mark_closed()
            try:
                self._remove(self._members)
            finally:
                self._run.remove()

    def _abandon(self) -> None:
        with self._guard:
            self._mark_closed()
            self._run.abandon()
            while self._keepers:
                self._keepers.popitem()[1][0].close()

    def _mark_closed(self) -> None:
        self._closed = True
        self._at_exit.cancel()
        if Manager._open.get(self._name) is self:
            del Manager._open[self._name]

    def __reduce__(self) -> NoReturn:
        raise InvalidInput("a Manager cannot be pickled. Send its buffers and weights instead.")

    def __repr__(self) -> str:
        return f"<{'closed ' if self._closed else ''}Manager of {self._name}>"
