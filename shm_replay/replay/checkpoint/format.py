"""What format version 1 consists of: its manifest, its members' names, and the types of its arrays."""

from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.replay.schema.spec import BufferSpec

FORMAT = "shm_replay checkpoint"
VERSION = 1
MANIFEST = "manifest.json"
BLOCK_BYTES = 8 << 20  # small enough to be checksummed and copied while it is in the cache

_PACKED = np.dtype([("start", "<u8"), ("length", "<u8")])


def block_member(buffer: str, block: int, part: str) -> str:
    return f"buffers/{buffer}/{block:06}/{part}.npy"


def weights_member(weights: str, index: int) -> str:
    return f"weights/{weights}/{index:06}.npy"


def _record(entries: list[tuple[str, Any, int]], size: int) -> np.dtype[np.void]:
    names, formats, offsets = zip(*sorted(entries, key=lambda entry: entry[2]), strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def row_dtype(spec: BufferSpec, ring: native.Ring) -> np.dtype[np.void]:
    """Rows are saved as the ring holds them (see Row and Links in ring.h), so saving is little more than a copy."""
    header, size, offsets = ring.row_layout()
    entries: list[tuple[str, Any, int]] = [
        ("id", "<i8", 0),
        ("hits", "<u4", 8),
        ("writer", "<u4", 16),
        ("stream", "<u4", 20),
    ]
    if spec.episodic:
        entries += [("next", "<u8", 24), ("previous", "<i8", 32), ("episode", "<i8", 40), ("step", "<u8", 48)]
    first_priority = header - 8 * len(spec.trees)
    entries += [(f"priority_{tree}", "<f4", first_priority + 8 * tree) for tree in range(len(spec.trees))]
    fields = [
        (leaf.name, _PACKED if leaf.field.compress else (leaf.field.dtype, leaf.field.shape), offset - header)
        for leaf, offset in zip(spec.schema.columns, offsets, strict=True)
    ]
    return _record([*entries, ("fields", _record(fields, size - header), header)], size)


def annotation_dtype(spec: BufferSpec) -> np.dtype[np.void]:
    return np.dtype(
        [
            entry
            for name, field in spec.annotations.items()
            for entry in ((name, field.dtype, field.shape), (f"has_{name}", np.dtype(bool), ()))
        ]
    )


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Always the same bytes for the same array, so that a reader can compare headers and need parse none."""
    entries = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": tuple(shape)}
    text = ascii(entries).encode()
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    return b"\x93NUMPY\x02\x00" + len(text).to_bytes(4, "little") + text


def checksum(header: bytes, data: memoryview) -> int:
    """ZIP's CRC-32. zlib-ng computes it about ten times as fast as zlib."""
    from zlib_ng.zlib_ng import crc32  # here, so that `import shm_replay` stays light

    return crc32(data, crc32(header))
