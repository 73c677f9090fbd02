"""Owning a run's name, and finding what a run holds."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Iterable, Iterator

from shm_replay.errors import Damaged, NameInUse, NotFound, choices
from shm_replay.shm import backing, liveness, names
from shm_replay.shm.names import Identity, Kind
from shm_replay.shm.segment import Segment, damaged

log = logging.getLogger("shm_replay")

_CLEANING_SECONDS = 5
_OWN_MANAGER = "a Manager in this process"
_REMOVED = (
    "If the run is still going, its names were removed from outside: systemd does that at logout "
    "unless RemoveIPC=no is set in logind.conf, or `loginctl enable-linger` was run."
)


class Claim:
    """The lock on a run's name. Only its holder removes the run's names; the kernel frees it at death."""

    def __init__(self, run: str, *, to_clean: bool = False) -> None:
        self.run = run
        self._pid = os.getpid()
        self._hold = hold = liveness.Hold()
        patience = time.monotonic() + _CLEANING_SECONDS
        while True:
            with liveness.descriptor_kept_for_a_hold():  # without the lock we could not remove what we make here
                self.segment = Segment(names.run_segment(run), create="if missing")
            if not self._lock(to_clean):
                with self.segment:
                    hold.close()
                    # In this order, as a cleaner takes its own byte first and gives both up at once.
                    is_passing = self.segment.is_held(liveness.CLEANER) or not self.segment.has_manager()
                    if is_passing and time.monotonic() < patience:
                        time.sleep(0.005)
                        continue
                    holder = self._holder()
                    again = ", pass replace=True," if holder == _OWN_MANAGER else ","
                    raise NameInUse(
                        f'the run "{run}" is in use by {holder}. Close that one{again} or use another name.'
                    )
            if self.segment.has_its_name():
                return
            # The last holder removed the name between our opening and our locking it.
            self.release()

    def _lock(self, to_clean: bool) -> bool:
        try:
            is_announced = not to_clean or self._hold.take(self.segment.fd, liveness.CLEANER)
            return is_announced and self._hold.take(self.segment.fd, liveness.MANAGER)
        except liveness.NoLocks:
            if not self.segment.size:
                backing.remove([self.segment.name])
            self.release()
            raise

    def _holder(self) -> str:
        try:
            found = self.segment.describe(self.run)
        except Damaged:
            found = None
        pid = found[0].get("pid") if found else None
        if pid == os.getpid():
            return _OWN_MANAGER
        return f"the live process {pid}" if isinstance(pid, int) else "a live process"

    @property
    def is_inherited(self) -> bool:
        """A forked child has the object, but not the lock."""
        return self._pid != os.getpid()

    def remove(self, owned: Iterable[str]) -> None:
        """Remove these of the run's names, then its own, and give up the lock."""
        if not self.is_inherited:
            backing.remove(owned)
            if self.segment.has_its_name():  # else the name may be another manager's by now
                backing.remove([self.segment.name])
        self.release()

    def remove_dead_run(self) -> None:
        try:
            self.remove(names.owned_by(self.run, None))
        finally:
            self.release()

    def release(self) -> None:
        self._hold.close()
        self.segment.close()


class OwnedRun:
    """A live run, as its manager holds it. It knows all its names, so removing it takes no descriptor."""

    def __init__(self, name: str) -> None:
        """Claim the name, replacing a dead run that has it."""
        self.name, self.token = name, os.urandom(6).hex()
        self._holds: dict[str, liveness.Hold] = {}  # by which each member's users see that the manager is alive
        self._claim = Claim(name)
        while self._claim.segment.size:
            log.warning('replacing the run "%s", whose manager died without removing it', name)
            self._claim.remove_dead_run()
            self._claim = Claim(name)
        try:
            self._claim.segment.lay_out({"token": self.token, "pid": os.getpid()}, 0, f'the run "{name}"')
            self._claim.segment.mark_ready()
        except BaseException:
            self.remove()
            raise

    @property
    def is_inherited(self) -> bool:
        return self._claim.is_inherited

    @contextlib.contextmanager
    def new_member(self, identity: Identity) -> Iterator[Segment]:
        """A new, empty segment. It is removed again, with any semaphore, if the block fails."""
        if identity.segment in self._holds:
            raise NameInUse(
                f"the {identity.kind} {identity.address} exists already. Attach to it, or use another name."
            )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.remove_member, identity)
            hold = self._holds[identity.segment] = liveness.Hold()
            segment = on_failure.enter_context(Segment(identity.segment, create="new"))
            hold.take(segment.fd, liveness.MANAGER)
            yield segment
            on_failure.pop_all()

    def remove_member(self, identity: Identity) -> None:
        backing.remove([identity.segment])
        if hold := self._holds.pop(identity.segment, None):
            hold.close()

    def remove(self) -> None:
        self._claim.remove([*self._holds, *names.record_segments(self.name, self.token)])
        self.abandon()

    def abandon(self) -> None:
        """Give the run up but leave its names, as a killed manager does."""
        while self._holds:
            self._holds.popitem()[1].close()
        self._claim.release()


def _dead_bytes(run: str) -> int | None:
    """The memory that a run holds, or None if a manager holds any of it, as one may whose run lost its name."""
    total = 0
    for name in [names.run_segment(run), *names.owned_by(run, None)]:
        try:
            with Segment(name, writable=False) as segment:
                if segment.has_manager() and not segment.is_held(liveness.CLEANER):
                    return None
                total += segment.size
        except FileNotFoundError:
            continue
    return total


def remove_dead_runs(runs: Iterable[str] | None = None, *, dry_run: bool = False) -> tuple[dict[str, int], list[str]]:
    """Remove these runs, or all of this user's, unless they are alive. Returns the bytes by run, and the living."""
    known = names.runs(with_remains=True)
    chosen = known if runs is None else list(dict.fromkeys(runs))
    for run in chosen:
        if run not in known:
            raise NotFound(f'there is no run "{run}". {choices(run, known, "runs")}')
    removed, alive = {}, []
    for run in chosen:
        size = _dead_bytes(run)
        if size is not None and not dry_run:
            try:
                Claim(run, to_clean=True).remove_dead_run()
            except NameInUse:  # a manager has taken the name since
                size = None
        if size is None:
            alive.append(run)
        else:
            removed[run] = size
    return removed, alive


def read_header(segment: Segment, run: str) -> tuple[str, int | None]:
    """A run's token, and its manager's pid."""
    what = f'the run "{run}"'
    found = segment.describe(what)
    if found is None:
        raise NotFound(f"{what} is still starting, or was killed as it started. Try again.")
    token, pid = found[0].get("token"), found[0].get("pid")
    if not isinstance(token, str) or not re.fullmatch(r"[0-9a-f]{12}", token):
        raise damaged(what, "it has no token")
    return token, pid if isinstance(pid, int) else None


def token_of(run: str) -> str:
    try:
        with Segment(names.run_segment(run), writable=False) as segment:
            return read_header(segment, run)[0]
    except FileNotFoundError:
        raise NotFound(f'there is no run "{run}". {choices(run, names.runs(), "runs")} {_REMOVED}') from None


def find(address: str, kind: Kind) -> Identity:
    run, name = names.split_address(address, kind)
    token = token_of(run)
    if name not in (known := names.members(run, token, kind)):
        noun = "buffers" if kind == "buffer" else "weights"
        is_weights = kind == "buffer" and name in names.members(run, token, "weights")
        hint = " For the weights of that name, use attach_weights." if is_weights else ""
        raise NotFound(f'the run "{run}" has no {kind} "{name}". {choices(name, known, noun)}{hint}')
    return known[name]


def gone(identity: Identity, part: str) -> NotFound:
    cause = "its run has ended or was replaced, or its manager has removed it"
    return NotFound(f"the {part} of {identity.address} no longer exists: {cause}. {_REMOVED}")


def open_member(identity: Identity, *, writable: bool) -> Segment:
    try:
        segment = Segment(identity.segment, writable=writable)
    except FileNotFoundError:
        raise gone(identity, "shared memory") from None
    # The manager locks a new segment before it writes anything, so until then it would look dead.
    if not (segment.read_hint() if identity.kind == "weights" else segment.size):
        segment.close()
        raise NotFound(f"{identity.address} is still being created, or its manager died doing so. Try again.")
    return segment
