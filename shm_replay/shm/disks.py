"""Which file systems can keep a folder, and reserving room on them."""

import errno
import os
from pathlib import Path

from shm_replay._core import native
from shm_replay.errors import InvalidInput, NoSpace, ReplayError
from shm_replay.terminal import pretty_bytes

# Their locks end with a process, their mappings agree with their writes, and they overwrite reserved blocks in place.
TRUSTED = ("ext4", "xfs", "tmpfs", "overlay")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PIECE = 1 << 30  # reserved at a time, so that Ctrl-C is answered


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def file_system_of(path: Path) -> str:
    """Of the place, whether or not anything is there yet."""
    fd = os.open(_nearest(path), os.O_PATH)
    try:
        mount = Path(f"/proc/self/fdinfo/{fd}").read_text().partition("mnt_id:")[2].split()[:1]
    finally:
        os.close(fd)
    mounts = (line.split() for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines())
    return next((words[words.index("-") + 1] for words in mounts if words[:1] == mount), "unknown")


def check_file_system(path: Path) -> None:
    if (kind := file_system_of(path)) not in TRUSTED:
        raise InvalidInput(
            f"{path} is on a file system of type {kind}, where locks or reserved space cannot be trusted. Use a local "
            f"disk with one of these: {', '.join(TRUSTED)}. A closed folder can be copied to and from any other."
        )


def _free_bytes(path: Path) -> int:
    disk = os.statvfs(_nearest(path))
    return disk.f_bavail * disk.f_frsize


def _too_little(needed: int, path: Path, cause: str = "") -> NoSpace:
    free = _free_bytes(path)
    return NoSpace(
        f"{path} needs {needed:,} bytes ({pretty_bytes(needed)}) of disk, {cause or 'but'} {free:,} bytes "
        f"({pretty_bytes(free)}) are free there. Free some, use another disk, or lower the capacity."
    )


def check_disk(needed: int, path: Path) -> None:
    if needed > _free_bytes(path):
        raise _too_little(needed, path)


def reserve_blocks(sizes: dict[int, int], path: Path) -> None:
    """Give each descriptor's file blocks of its own for so many bytes, so that no store to it can end in SIGBUS."""
    needed = sum(max(size - os.fstat(fd).st_blocks * 512, 0) for fd, size in sizes.items())
    check_disk(needed, path)
    try:
        for fd, size in sizes.items():
            for start in range(0, size, _PIECE):
                os.posix_fallocate(fd, start, min(_PIECE, size - start))
                native.unshare_blocks(fd, start, min(_PIECE, size - start))
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise _too_little(needed or sum(sizes.values()), path, f"and was refused them ({error.strerror});") from None


def disk_failure(path: Path | None, number: int, outcome: str) -> ReplayError:
    kind = NoSpace if number in NO_ROOM else ReplayError
    return kind(f"the disk of {path} refused a write: {os.strerror(number)}. {outcome}")
