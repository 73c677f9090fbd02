"""How much shared memory can be had."""

import os
from collections.abc import Iterator
from pathlib import Path

from shm_replay.errors import NoSpace
from shm_replay.shm.shortages import explaining_shortages, shortage_number
from shm_replay.terminal import pretty_bytes

FOLDER = Path("/dev/shm")
_CGROUPS = Path("/sys/fs/cgroup")
_PROC = Path("/proc")


def _text(path: Path) -> str:
    """Empty in a container or sandbox that lacks the file. Reserving is still checked there."""
    try:
        return path.read_text()
    except OSError as error:
        if shortage_number(error):
            raise
        return ""


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _text(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}


def _cgroup_room() -> Iterator[int]:
    """What each control group above this process still allows, counting its file cache as free."""
    for line in _text(_PROC / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, limit, used, prefix = _CGROUPS, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            root, limit, used, prefix = (
                _CGROUPS / "memory",
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_",
            )
        else:
            continue
        inner = Path(group.lstrip("/"))
        for folder in (root / part for part in (inner, *inner.parents)):
            try:
                stat = _table(folder / "memory.stat")
                cache = stat[f"{prefix}inactive_file"] + stat[f"{prefix}active_file"]
                yield int(_text(folder / limit)) - int(_text(folder / used)) + cache
            except (KeyError, ValueError):  # no such group in this container, or the limit is "max"
                continue


def _limits() -> Iterator[tuple[int, str, str]]:
    """Bytes free, where, and how to get more. A tmpfs can be larger than the memory behind it."""
    disk = os.statvfs(FOLDER)
    if disk.f_blocks:  # 0 for a tmpfs without a size
        yield (
            disk.f_bavail * disk.f_frsize,
            f"in {FOLDER}",
            f"enlarge {FOLDER} (Docker: --shm-size; on a host: mount -o remount,size=... {FOLDER})",
        )
    if {"MemAvailable", "SwapFree"} <= (memory := _table(_PROC / "meminfo")).keys():
        yield (memory["MemAvailable"] + memory["SwapFree"]) * 1024, "in this machine's memory", "free some memory"
    for room in _cgroup_room():
        yield max(room, 0), "under this process's memory limit", "raise the limit (Docker: --memory)"


def _no_space(needed: int, what: str, free: int, where: str, remedy: str) -> NoSpace:
    return NoSpace(
        f"{what} needs {needed:,} bytes ({pretty_bytes(needed)}) of shared memory, but {free:,} bytes "
        f"({pretty_bytes(free)}) are free {where}. Lower the capacity, or {remedy}."
    )


def no_room(nbytes: int, what: str) -> NoSpace:
    """For memory that went after it was checked for."""
    return _no_space(nbytes, what, *min(_limits()))


def check_room(nbytes: int, what: str) -> None:
    with explaining_shortages(f"see whether there is room for {what}"):
        for limit in _limits():
            if nbytes > limit[0]:
                raise _no_space(nbytes, what, *limit)
