"""What a checkpoint consists of: its manifest, its members' names, and the types of its arrays.

Files outlive the core that wrote them, so nothing here follows the core.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shm_replay.replay.layout import Bits, RowLayout, is_in_arena, plain_dtype, record
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import is_bfloat16

FORMAT = "shm_replay checkpoint"
VERSION = 2  # the newest. A file has the oldest that can hold what it does.
MANIFEST = "manifest.json"
BLOCK_BYTES = 8 << 20  # small enough to be checksummed and copied while it is in the cache

COUNTERS = (
    *("added", "cuts", "sampled", "batches", "updated", "dropped"),
    *("lock_waits", "takeovers", "taken", "missed", "declined", "collided"),
)
STATE = ("offers", "seed", "head", "span", "wrapped", "writers", "streams", "highest")

_BITS = {
    "hits": Bits(2**31 - 1, {"taken": 1 << 31}),
    "next": Bits(2**61 - 1, {"open": 1 << 63, "last": 1 << 62, "cut": 1 << 61}),
    "step": Bits(2**61 - 1, {"tail": 1 << 63, "terminal": 1 << 62}),
}
_SMALL_COLUMN = 64  # bytes
_PACKED = np.dtype([("start", "<u8"), ("length", "<u8")])


def version_for(spec: BufferSpec, state: Mapping[str, Any]) -> int:
    fields = [*(leaf.field for leaf in spec.schema.columns), *spec.annotations.values()]
    has_new_fields = any(field.mutable or field.quality or field.varies or is_bfloat16(field.dtype) for field in fields)
    has_new_budget = spec.variable_bytes and (spec.back_pressure or spec.eviction == "reservoir")
    return 2 if "removed" in state or has_new_fields or has_new_budget or spec.consumers else 1


def block_member(buffer: str, block: int, part: str) -> str:
    return f"buffers/{buffer}/{block:06}/{part}.npy"


def weights_member(weights: str, index: int) -> str:
    return f"weights/{weights}/{index:06}.npy"


def row_layout(spec: BufferSpec) -> RowLayout:
    """While the ring holds its rows like this too, saving and loading are little more than a copy."""
    header = [("id", "<i8", 0), ("hits", "<u4", 8), ("writer", "<u4", 16), ("stream", "<u4", 20)]
    if spec.episodic:
        header += [("next", "<u8", 24), ("previous", "<i8", 32), ("episode", "<i8", 40), ("step", "<u8", 48)]
    first_priority = 56 if spec.episodic else 24
    header += [(f"priority_{tree}", "<f4", first_priority + 8 * tree) for tree in range(len(spec.trees))]
    first_mark = first_priority + 8 * len(spec.trees)
    marks = {f"mark_{index}": Bits(0, {"taken": 1 << 31}) for index in range(len(spec.consumers))}
    header += [(name, "<u4", first_mark + 8 * index) for index, name in enumerate(marks)]
    types = [
        (leaf.name, _PACKED, _PACKED.itemsize)
        if is_in_arena(leaf.field)
        else (leaf.name, (plain_dtype(leaf.field.dtype), leaf.field.shape), leaf.field.nbytes)
        for leaf in spec.schema.columns
    ]
    columns, end = [], 0
    for name, kind, size in sorted(types, key=lambda column: column[2] > _SMALL_COLUMN):
        columns.append((name, kind, end))
        end += size
    header_size, fields = first_mark + 8 * len(marks), record(columns, end + -end % 8)
    return RowLayout(record([*header, ("fields", fields, header_size)], header_size + fields.itemsize), _BITS | marks)


def annotation_dtype(spec: BufferSpec) -> np.dtype[np.void]:
    return np.dtype(
        [
            entry
            for name, field in spec.annotations.items()
            for entry in ((name, plain_dtype(field.dtype), field.shape), (f"has_{name}", np.dtype(bool), ()))
        ]
    )


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Always the same bytes for the same array, so that a reader can compare headers and need parse none."""
    entries = {"descr": np.lib.format.dtype_to_descr(plain_dtype(dtype)), "fortran_order": False, "shape": tuple(shape)}
    text = ascii(entries).encode()
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    return b"\x93NUMPY\x02\x00" + len(text).to_bytes(4, "little") + text


def checksum(header: bytes, data: memoryview) -> int:
    """ZIP's CRC-32. zlib-ng computes it about ten times as fast as zlib."""
    from zlib_ng.zlib_ng import crc32  # here, so that `import shm_replay` stays light

    return crc32(data, crc32(header))
