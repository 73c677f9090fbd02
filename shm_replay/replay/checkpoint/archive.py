"""Opening a checkpoint, and reading its arrays. Nothing in the file is trusted before it is checked."""

import json
import math
import os
import struct
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shm_replay._core import native
from shm_replay.closing import Closing
from shm_replay.errors import Damaged, InvalidInput, NotFound, choices
from shm_replay.replay import options
from shm_replay.replay.checkpoint import format
from shm_replay.replay.checkpoint.atomic import PathLike, as_path
from shm_replay.replay.schema.fields import MAX_ARRAYS, Field, Schema
from shm_replay.replay.schema.paths import Path, nest
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array
from shm_replay.shm.folder import holds_buffer
from shm_replay.shm.names import check_name
from shm_replay.shm.shortages import explaining_shortages

MAX_MANIFEST_BYTES = 1 << 30
MAX_HEAD = native.VALUE_BITS - 2**50  # leaves room for fresh ids
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a ZIP member: its signature, and the lengths of its name and extras
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True)
class SavedBuffer:
    spec: BufferSpec
    head: int
    span: int
    wrapped: bool
    writers: int
    streams: int
    highest: list[float]
    counts: dict[str, int]
    blocks: list[int]  # the rows in each
    steps: int
    offers: int  # to a reservoir
    seed: int
    removed: int
    vacated: int  # those of them that went since the last clear
    most_steps: int  # that were stored at any removal since then

    @classmethod
    def from_json(cls, entry: Any) -> Self:
        spec, state = BufferSpec.from_json(entry["settings"]), entry["state"]
        span = options.whole(state["span"], "span", 0, spec.capacity)
        saved = cls(
            spec,
            options.whole(state["head"], "head", span, MAX_HEAD),
            span,
            options.flag(state["wrapped"], "wrapped"),
            options.whole(state["writers"], "writers", 0, 2**32 - 1),
            options.whole(state["streams"], "streams", 0, 2**32 - 1),
            [options.real(value, "highest", 1, float(np.finfo("float32").max)) for value in state["highest"]],
            {name: options.whole(entry["counts"].get(name, 0), name, 0, 2**63) for name in format.COUNTERS},
            [options.whole(rows, "a block's rows", 1, span) for rows in entry["blocks"]],
            options.whole(entry["steps"], "steps", 0, span),
            options.whole(state.get("offers", 0), "offers", 0, 2**62),
            options.whole(state.get("seed", 0), "seed", 0, 2**64 - 1),
            options.whole(state.get("removed", 0), "removed", 0, 2**62),
            options.whole(state.get("vacated", 0), "vacated", 0, 2**62),
            options.whole(state.get("most_steps", 0), "most_steps", 0, 2**62),
        )
        if (
            not saved.steps <= sum(saved.blocks) <= span
            or len(saved.highest) != len(spec.trees)
            or saved.vacated > saved.removed
        ):
            raise InvalidInput("its counts disagree")
        return saved


@dataclass(frozen=True)
class SavedWeights:
    version: int
    arrays: list[tuple[Path, Field]]

    @classmethod
    def from_json(cls, entry: Any) -> Self:
        fields = Schema.fields_from_json([[*array, {}] for array in entry["arrays"]])
        arrays = [(leaf.path, leaf.field) for leaf in Schema(fields, most=MAX_ARRAYS).columns] if fields else []
        if any(field.varies for _, field in arrays):
            raise InvalidInput("weights have fixed shapes")
        if len(arrays) != len(entry["arrays"]):
            raise InvalidInput("two arrays have one name")
        return cls(options.whole(entry["version"], "version", 1 if arrays else 0, MAX_HEAD), arrays)


class Archive(Closing):
    """An open checkpoint. Opening reads only its manifest."""

    @explaining_shortages("open a checkpoint")
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        if not os.path.exists(self.path):
            raise NotFound(f"there is no checkpoint {self.path}.")
        if holds_buffer(self.path):
            raise InvalidInput(
                f"{self.path} is a buffer's folder, not a checkpoint. Go on with it in place by manager.open, or make "
                "a checkpoint of it with `shm-replay save`."
            )
        if not os.path.isfile(self.path):
            raise InvalidInput(f"{self.path} is a folder or a device. Give the path of a checkpoint file.")
        try:
            self._file = self.path.open("rb")
        except OSError as error:
            raise InvalidInput(f"{self.path} cannot be read: {error.strerror}.") from None
        try:
            self.nbytes = os.fstat(self._file.fileno()).st_size
            self._members = self._list_members()
            self.buffers, self.weights = self._read_manifest()
        except BaseException:
            self._file.close()
            raise
        self.specs = {name: saved.spec for name, saved in self.buffers.items()}

    def damaged(self, cause: str) -> Damaged:
        return Damaged(f"the checkpoint {self.path} is damaged: {cause}. Nothing was loaded; use an earlier copy.")

    def _list_members(self) -> dict[str, zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(self._file) as archive:
                members = {member.filename: member for member in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, OSError, struct.error, *_MALFORMED):
            raise Damaged(f"{self.path} is no shm_replay checkpoint, or it was cut short or damaged.") from None
        if format.MANIFEST not in members:
            raise Damaged(
                f"{self.path} has no {format.MANIFEST}, so it is no shm_replay checkpoint. "
                "For an .npz of plain arrays, use `shm-replay import`."
            )
        return members

    def _read_manifest(self) -> tuple[dict[str, SavedBuffer], dict[str, SavedWeights]]:
        if self.size_of(format.MANIFEST) > MAX_MANIFEST_BYTES:
            raise self.damaged("its manifest is too large")
        text = np.empty(self.size_of(format.MANIFEST), np.uint8)
        self._read(format.MANIFEST, b"", text)
        try:
            manifest = json.loads(text.tobytes())
            is_ours, version = manifest["format"] == format.FORMAT, manifest["version"]
            if is_ours and type(version) is int and 1 <= version <= format.VERSION:
                return (
                    {check_name(name): SavedBuffer.from_json(entry) for name, entry in manifest["buffers"].items()},
                    {check_name(name): SavedWeights.from_json(entry) for name, entry in manifest["weights"].items()},
                )
        except _MALFORMED as error:
            raise self.damaged(f"its manifest cannot be read ({error})") from None
        if not is_ours:
            raise Damaged(f"{self.path} is no shm_replay checkpoint.")
        raise Damaged(
            f"{self.path} has format version {version!r}, but this shm_replay reads up to version {format.VERSION}. "
            "Upgrade shm_replay."
        )

    def size_of(self, name: str) -> int:
        """Never more than the file has, so it is safe to allocate."""
        member = self._members.get(name)
        if member is None:
            raise self.damaged(f"{name} is missing")
        if member.compress_type != zipfile.ZIP_STORED:
            raise self.damaged(f"{name} is compressed (if you packed the file again, do so without compression)")
        if not 0 <= member.header_offset <= self.nbytes - member.file_size:
            raise self.damaged(f"{name} is cut short")
        return member.file_size

    def _data_offset(self, name: str, header: bytes, nbytes: int) -> int:
        """Where the member's data is, once it is seen to have this header and size."""
        if self.size_of(name) != len(header) + nbytes:
            raise self.damaged(f"{name} has the wrong size")
        start = self._members[name].header_offset
        signature, *lengths = _LOCAL_HEADER.unpack(self._bytes_at(name, start, _LOCAL_HEADER.size))
        start += _LOCAL_HEADER.size + sum(lengths)
        if signature != b"PK\3\4" or self._bytes_at(name, start, len(header)) != header:
            raise self.damaged(f"{name} is not the array that the manifest describes")
        return start + len(header)

    def _bytes_at(self, name: str, offset: int, size: int) -> bytes:
        data = bytearray(size)
        self._fill(name, offset, memoryview(data))
        return bytes(data)

    def _fill(self, name: str, offset: int, data: memoryview) -> None:
        """Moves no file position, so threads can read at once."""
        while data.nbytes:
            try:
                count = os.preadv(self._file.fileno(), [data], offset)
            except OSError as error:
                raise self.damaged(f"{name} cannot be read ({error.strerror})") from None
            if not count:
                raise self.damaged(f"{name} is cut short")
            offset, data = offset + count, data[count:]

    def _read(self, name: str, header: bytes, into: Array) -> None:
        """Straight into the array, where zipfile would make copies and use a slower checksum."""
        data = into.reshape(-1).view(np.uint8).data
        self._fill(name, self._data_offset(name, header, len(data)), data)
        if format.checksum(header, data) != self._members[name].CRC:
            raise self.damaged(f"{name} fails its checksum")

    def array(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], into: Array | None = None) -> Array:
        if math.prod(shape) * dtype.itemsize > self.size_of(name):
            raise self.damaged(f"{name} has the wrong size")
        array = native.empty(shape, dtype) if into is None else into
        self._read(name, format.npy_header(dtype, shape), array)
        return array

    def row_starts(self, name: str, dtype: np.dtype[Any], count: int, rows: Iterable[int], size: int) -> bytes:
        """The first `size` bytes of these rows of a block, not checked against its checksum."""
        start = self._data_offset(name, format.npy_header(dtype, (count,)), count * dtype.itemsize)
        return b"".join(self._bytes_at(name, start + row * dtype.itemsize, size) for row in rows)

    def byte_array(self, name: str) -> Array:
        """A vector of bytes, of whichever length."""
        byte = np.dtype(np.uint8)
        return self.array(name, byte, (max(self.size_of(name) - len(format.npy_header(byte, (1,))), 0),))

    def buffer_named(self, name: str, source: str | None) -> str:
        """`source` if given; else `name`, or the checkpoint's only buffer."""
        if source is None and len(self.buffers) == 1:
            return next(iter(self.buffers))
        if (wanted := name if source is None else source) not in self.buffers:
            raise NotFound(
                f'{self.path} has no buffer "{wanted}". {choices(wanted, self.buffers, "buffers")} '
                "Choose one with source=."
            )
        return wanted

    def weights_named(self, name: str) -> tuple[int, dict[str, Any]]:
        if name not in self.weights:
            raise NotFound(f'{self.path} has no weights "{name}". {choices(name, self.weights, "weights")}')
        saved = self.weights[name]
        return saved.version, nest(
            (path, self.array(format.weights_member(name, index), field.dtype, field.shape))
            for index, (path, field) in enumerate(saved.arrays)
        )

    def close(self) -> None:
        self._file.close()
