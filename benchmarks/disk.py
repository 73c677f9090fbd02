"""Buffers in folders, beside np.memmap and TorchRL, and JPEG: scripts/benchmark.sh disk [PART ...]

The photographs are the two that scikit-learn and the one that matplotlib ships.
"""

import argparse
import ctypes
import mmap
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import multiprocess
import numpy as np

import shm_replay as sr
from benchmarks.checkpoints import private_bytes
from benchmarks.results import PeerLog
from benchmarks.timing import figure, print_table, race

IMAGE, BATCH = (128, 128, 3), 256
FIELDS = {"camera": sr.Field("uint8", IMAGE), "number": sr.Field("int64")}
Draw = Callable[[], tuple[np.ndarray, np.ndarray]]  # a batch's images and numbers
Table = tuple[list[str], list[list[str]]]


def pieces(count: int) -> Iterator[dict[str, np.ndarray]]:
    noise = np.random.default_rng(0).integers(256, size=(BATCH, *IMAGE), dtype=np.uint8)
    for start in range(0, count, BATCH):
        numbers = np.arange(start, min(start + BATCH, count))
        noise[: len(numbers), -1, -1, -1] = numbers % 251
        yield {"camera": noise[: len(numbers)], "number": numbers}


def checked(images: np.ndarray, numbers: np.ndarray) -> None:
    assert images.shape == (BATCH, *IMAGE)
    assert (images[:, -1, -1, -1] == numbers % 251).all(), "wrong images"


def learner(buffer: sr.Buffer) -> Draw:
    reader, priorities = buffer.reader(), np.ones(BATCH)

    def draw() -> tuple[np.ndarray, np.ndarray]:
        batch = reader.sample(BATCH)
        reader.update_priorities(batch, priorities)
        return batch["camera"], batch["number"]

    return draw


def ours(manager: sr.Manager, count: int, folder: Path | None) -> sr.Buffer:
    buffer = manager.create(
        "disk" if folder else "memory", FIELDS, capacity=count, priority=sr.Prioritized(), folder=folder
    )
    with buffer.writer() as writer:
        for rows in pieces(count):
            writer.extend(rows)
    return buffer


def with_memmap(count: int, folder: Path) -> Draw:
    folder.mkdir()
    images, rng = np.memmap(folder / "camera", np.uint8, "w+", shape=(count, *IMAGE)), np.random.default_rng(0)
    for rows in pieces(count):
        images[rows["number"]] = rows["camera"]

    def draw() -> tuple[np.ndarray, np.ndarray]:
        numbers = rng.integers(count, size=BATCH)
        return images.take(numbers, axis=0), numbers

    return draw


def with_torchrl(count: int, folder: Path) -> Draw:
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyMemmapStorage, ReplayBuffer

    torch.set_num_threads(1)
    buffer = ReplayBuffer(storage=LazyMemmapStorage(count, scratch_dir=folder), batch_size=BATCH)
    for rows in pieces(count):
        buffer.extend(TensorDict({name: torch.from_numpy(each) for name, each in rows.items()}, [len(rows["number"])]))

    def draw() -> tuple[np.ndarray, np.ndarray]:
        batch = buffer.sample()
        return batch["camera"].numpy(), batch["number"].numpy()

    return draw


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().partition("read_bytes:")[2].split()[0])


def forget_pages(folder: Path) -> None:
    """Takes the images in a folder out of this process's mappings, and then out of the page cache."""
    largest = max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(str(largest.resolve())):
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
    with open(largest, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def batches(root: Path, count: int, rounds: int, peers: PeerLog | None) -> Table:
    with sr.Manager() as manager:
        buffer = ours(manager, count, root / "shm_replay")
        sides = {"shm_replay": learner(buffer), "np.memmap": with_memmap(count, root / "np.memmap")}
        if peers:
            with peers.trying("TorchRL", "torchrl", "batches"):
                sides["TorchRL"] = with_torchrl(count, root / "TorchRL")
        cold: dict[str, list[tuple[float, int]]] = {name: [] for name in sides}
        for _ in range(rounds):
            for name, draw in sides.items():
                forget_pages(root / name)
                before, start = bytes_read(), time.perf_counter()
                batch = draw()
                cold[name].append((time.perf_counter() - start, bytes_read() - before))
                checked(*batch)
        sides["shm_replay in shared memory"] = learner(ours(manager, count, None))
        for draw in sides.values():
            for _ in range(12 * count // BATCH):  # until nearly every row has been read
                checked(*draw())
        cached = race(sides, rounds=rounds, turn=min(count / 1e5, 0.3))
    least = statistics.median(seconds for seconds, _ in cold["shm_replay"])
    rows = []
    for name, micros in cached.items():
        seconds, read = (statistics.median(part) for part in zip(*cold.get(name, [(0, 0)]), strict=True))
        uncached = [figure(seconds * 1e3), figure(seconds / least), figure(read / 1e6)] if name in cold else [""] * 3
        rows.append([name, *uncached, figure(micros / 1e3), figure(micros / cached["shm_replay in shared memory"])])
    return ["storage", "not cached, ms", "/ ours", "MB read", "cached, ms", "/ shared memory"], rows


def _fill_and_die(run: str, folder: Path, count: int, width: int) -> None:
    fields = {"obs": sr.Field("uint8", width, next=True), "reward": sr.Field("float32")}
    buffer = sr.Manager(run).create(
        "b", fields, capacity=count, episodic=True, priority=sr.Prioritized(), folder=folder
    )
    writer, obs, steps = buffer.writer(streams=4), np.ones((250, 4, width), np.uint8), np.zeros((250, 4))
    ends = steps.astype(bool)
    ends[199] = True
    while not buffer.full:
        writer.extend(obs=obs, next_obs=obs, reward=steps, terminated=ends, truncated=steps)
    os.kill(os.getpid(), 9)


def opening(root: Path, count: int) -> Table:
    rows = []
    for width in (64, 16_384):
        run, folder = f"disk-{os.urandom(4).hex()}", root / "killed"
        child = multiprocess.get_context("fork").Process(target=_fill_and_die, args=(run, folder, count, width))
        child.start()
        child.join()
        with sr.Manager(run) as manager:
            start = time.perf_counter()
            buffer = manager.open("b", folder)
            opened = time.perf_counter()
            buffer.reader().sample(1)
            times = [opened - start, time.perf_counter() - start]
            assert len(buffer) > 0.95 * count
        copy = folder.with_name("copy")
        copy.mkdir()
        for name in ("rows", "values"):  # as good as a copy of everything, since the state's inode is new
            os.rename(folder / name, copy / name)
        for name in ("state", "buffer.json"):
            shutil.copy(folder / name, copy)
        forget_pages(copy)
        with sr.Manager() as manager:
            start = time.perf_counter()
            size = sr.Inspector(manager.open("b", copy)).stats()["disk_bytes"]
            rows.append([f"{width:,}", figure(size / 1e9), *map(figure, [*times, time.perf_counter() - start])])
        shutil.rmtree(copy), shutil.rmtree(folder)
    return ["bytes a step", "GB", "after a kill, s", "with the first draw, s", "verifying, not cached, s"], rows


def larger_than_memory(root: Path, size: float) -> Table:
    count = int(size) // FIELDS["camera"].nbytes
    with sr.Manager() as manager:
        start = time.perf_counter()
        buffer = ours(manager, count, root / "large")
        buffer.flush()
        filled, private, draw = time.perf_counter() - start, private_bytes(), learner(buffer)
        start = time.perf_counter()
        for _ in range(rounds := max(count // 1000, 1)):
            checked(*draw())
            private = max(private, private_bytes())
        seconds, shared = (time.perf_counter() - start) / rounds, sr.Inspector(buffer).stats()["bytes"]
    shutil.rmtree(root / "large")
    cells = [size / 1e9, size / filled / 1e6, seconds * 1e3, private / 1e6, shared / 1e6]
    return ["GB", "filled at, MB/s", "a batch, ms", "private MB", "shared MB"], [list(map(figure, cells))]


def photographs(count: int) -> np.ndarray:
    """Squares of random place and size, scaled down as a camera's pictures are."""
    from matplotlib import cbook
    from PIL import Image
    from sklearn.datasets import load_sample_images

    sources, rng, made = [Image.open(cbook.get_sample_data("grace_hopper.jpg"))], np.random.default_rng(0), []
    sources += map(Image.fromarray, load_sample_images().images)
    for index in range(count):
        source = sources[index % len(sources)]
        side = rng.integers(256, min(source.size))
        left, top = (rng.integers(length - side) for length in source.size)
        made.append(
            np.asarray(source.resize(IMAGE[:2], Image.Resampling.LANCZOS, (left, top, left + side, top + side)))
        )
    return np.stack(made)


def jpeg(images: np.ndarray, rounds: int) -> Table:
    count, rows = len(images), []
    for options in ({}, {"compress": "lz4"}, *({"compress": "jpeg", "quality": each} for each in (95, 90, 75))):
        with sr.Manager() as manager:
            fields = {"camera": sr.Field("uint8", IMAGE, **options)}
            budget = {"variable_bytes": images.nbytes * 9 // 8} if options else {}
            buffer = manager.create("b", fields, capacity=count, **budget)
            writer, one, two = buffer.writer(), buffer.reader(), buffer.reader(threads=2)
            error = np.abs(one.read(writer.extend(camera=images))["camera"].astype(int) - images).mean()
            with tempfile.TemporaryDirectory() as folder:
                share = buffer.save(Path(folder, "b.npz")).bytes / images.nbytes
            times = race({"one": lambda: one.sample(BATCH), "two": lambda: two.sample(BATCH)}, rounds=rounds)  # noqa: B023
            add = race({"add": lambda: writer.extend(camera=images)}, rounds=rounds)["add"] / count  # noqa: B023
        name = ", ".join(map(str, options.values())) or "raw"
        rows.append([name, f"{share:.3f}", *map(figure, (error, add, times["one"] / 1e3, times["two"] / 1e3))])
    return ["stored as", "of the raw bytes", "mean error", "µs to add one", "ms a batch", "with 2 threads"], rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="batches, opening, large or jpeg; by default all")
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=9)
    arguments, peers = parser.parse_args(), PeerLog()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    parts: dict[str, Callable[[Path], Table]] = {
        "batches": lambda root: batches(root, 60_000, arguments.rounds, peers),
        "opening": lambda root: opening(root, 1_000_000),
        "large": lambda root: larger_than_memory(root, 2 * memory),
        "jpeg": lambda _: jpeg(photographs(3000), arguments.rounds),
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as root:
            print_table(*parts[name](Path(root)))
    peers.print_heading(arguments.rounds)
    print(*peers.absences(), sep="\n")


if __name__ == "__main__":
    main()
