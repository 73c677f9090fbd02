"""Owning a run's name, and finding what a run holds."""

import logging
import os
import re
import time
from collections.abc import Iterable

import posix_ipc

from shm_replay._core import native
from shm_replay.errors import Damaged, NameInUse, NotFound, choices
from shm_replay.shm import names
from shm_replay.shm.names import Identity, Kind
from shm_replay.shm.segment import Segment, damaged, unlink

log = logging.getLogger("shm_replay")

_CLEANER_BYTE = native.MANAGER_BYTE + 1  # held beside the manager's by whoever only wants to remove a dead run
_CLEANING_SECONDS = 5
_REMOVED = (
    "If the run is still going, its names were removed from outside: systemd does that at logout "
    "unless RemoveIPC=no is set in logind.conf, or `loginctl enable-linger` was run."
)


class Claim:
    """The lock on a run's name. Only its holder removes the run's names; the kernel frees it at death."""

    def __init__(self, run: str, *, to_clean: bool = False) -> None:
        self.run = run
        self._pid = os.getpid()
        self._presence = native.Presence()
        patience = time.monotonic() + _CLEANING_SECONDS
        while True:
            self.segment = Segment(names.run_segment(run), flags=posix_ipc.O_CREAT)
            is_announced = not to_clean or self._presence.hold(self.segment.fd, _CLEANER_BYTE)
            if not (is_announced and self._presence.hold(self.segment.fd, native.MANAGER_BYTE)):
                with self.segment:
                    self._presence.close()
                    # In this order, as a cleaner takes its own byte first and gives both up at once.
                    is_passing = native.is_present(self.segment.fd, _CLEANER_BYTE) or not self.segment.has_manager()
                    if is_passing and time.monotonic() < patience:
                        time.sleep(0.005)
                        continue
                    raise NameInUse(
                        f'the run "{run}" is in use by {self._holder()}. Close that one, or use another name.'
                    )
            if self.segment.has_its_name():
                return
            # The last holder removed the name between our opening and our locking it.
            self._presence.close()
            self.segment.close()

    def _holder(self) -> str:
        try:
            found = self.segment.describe(self.run)
        except Damaged:
            found = None
        pid = found[0].get("pid") if found else None
        if pid == os.getpid():
            return "a Manager in this process"
        return f"the live process {pid}" if isinstance(pid, int) else "a live process"

    @property
    def is_inherited(self) -> bool:
        """A forked child has the object, but not the lock."""
        return self._pid != os.getpid()

    def remove(self, token: str | None) -> None:
        """Remove what the run owns under this token (or any), then its name, and give up the lock."""
        if not self.is_inherited:
            unlink(*names.owned_by(self.run, token))
            if self.segment.has_its_name():  # else the name may be another manager's by now
                unlink([self.segment.name], [])
        self.release()

    def release(self) -> None:
        self._presence.close()
        self.segment.close()


def start_run(run: str) -> tuple[Claim, str]:
    """Claim the name, replacing a dead run that has it. Returns the claim and the new run's token."""
    claim = Claim(run)
    while claim.segment.size:
        log.warning('replacing the run "%s", whose manager died without removing it', run)
        claim.remove(None)
        claim = Claim(run)
    token = os.urandom(6).hex()
    try:
        claim.segment.lay_out({"token": token, "pid": os.getpid()}, 0, f'the run "{run}"')
        claim.segment.mark_ready()
    except BaseException:
        claim.remove(token)
        raise
    return claim, token


def _dead_bytes(run: str) -> int | None:
    """The memory that a run holds, or None if a manager holds any of it, as one may whose run lost its name."""
    total = 0
    for name in [names.run_segment(run), *names.owned_by(run, None)[0]]:
        try:
            with Segment(name, writable=False) as segment:
                if segment.has_manager() and not native.is_present(segment.fd, _CLEANER_BYTE):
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
                Claim(run, to_clean=True).remove(None)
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
    return Identity(run, token, kind, name)


def gone(identity: Identity, part: str) -> NotFound:
    return NotFound(f"the {part} of {identity.address} no longer exists: its run has ended or was replaced. {_REMOVED}")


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


def is_stopped(pid: int) -> bool:
    """Whether the process is held by SIGSTOP or a debugger."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    except (OSError, IndexError):
        return False
