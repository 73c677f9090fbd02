"""What `print` shows of a buffer and of a batch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shm_replay.replay.ragged import Ragged, type_text
from shm_replay.replay.schema.spec import DEFAULT_TREE, BufferSpec
from shm_replay.replay.schema.values import Array, as_array
from shm_replay.replay.store import sizes_in_folder
from shm_replay.terminal import pretty_bytes, table, text_columns

_MOST_SPELLED = 8
_MOST_CHARACTERS = 40


def _indented(rows: Sequence[Sequence[str]]) -> list[str]:
    return ["  " + line for line in table(text_columns(*[""] * len(rows[0])), rows)[1:]]


def values_text(given: Any) -> str:
    """A few values in full, and of many their range."""
    if isinstance(given, Ragged):
        return f"lengths {values_text(given.lengths).partition(', mean')[0]}; {values_text(given.values)}"
    if isinstance(given, str | bytes):
        return repr(given[:_MOST_CHARACTERS]) + "..." * (len(given) > _MOST_CHARACTERS)
    if (values := as_array(given)).dtype == object:
        return ", ".join(map(values_text, values.flat[:2])) + ", ..." * (values.size > 2)
    if values.ndim == 0:
        return f"{values.item():.4g}" if values.dtype.kind in "fc" else str(values.item())
    if values.size <= _MOST_SPELLED:
        return f"[{' '.join(values_text(np.asarray(each)) for each in values)}]"
    if values.dtype == bool:
        return f"{np.count_nonzero(values):,} of {values.size:,} true"
    finite = values[np.isfinite(values)] if values.dtype.kind in "fc" else values
    parts = [f"{values.size - finite.size:,} not finite"] if finite.size < values.size else []
    if finite.size:
        with np.errstate(all="ignore"):
            real = np.abs(finite) if finite.dtype.kind == "c" else finite
            low, high, mean = (
                values_text(np.asarray(each)) for each in (real.min(), real.max(), real.mean(dtype="f8"))
            )
        parts.insert(0, f"{low} to {high}, mean {mean}" if real.min() < real.max() else low if parts else f"all {low}")
    return ", ".join(parts)


def batch_text(size: int, arrays: Mapping[str, Array], ids: Array, weights: Array) -> str:
    named = [*arrays.items(), (".weights", weights), (".ids", ids)]
    rows = [(name, type_text(array), values_text(array)) for name, array in named]
    rows[-1] = (*rows[-1][:2], rows[-1][2].partition(", mean")[0])  # that of ids says nothing
    return "\n".join([f"Batch of {size:,}", *_indented(rows)])


def settings_rows(spec: BufferSpec) -> list[tuple[str, str]]:
    """The settings that are in use, beyond the fields and the capacity."""
    trees = [
        ("priority" if name == DEFAULT_TREE else f"priority {name}", str(tree)) for name, tree in spec.trees.items()
    ]
    plain = ("eviction", "min_size", "episodic", "variable_bytes", "rate_limit", "back_pressure", "seed")
    rows = [*(trees or [("priority", "uniform")]), *((name, getattr(spec, name)) for name in plain)]
    rows.append(("consumers", ", ".join(spec.consumers) or None))
    return [(name, str(value)) for name, value in rows if value is not None]


def buffer_text(address: str, spec: BufferSpec, steps: int, folder: Path | None = None) -> str:
    fields = [(leaf.name, repr(leaf.field)) for leaf in spec.schema.columns]
    annotations = [(name, f"{field!r}, an annotation") for name, field in spec.annotations.items()]
    lines = _indented([*fields, *annotations, ("", ""), *settings_rows(spec)])
    size = f"{pretty_bytes(sum(sizes_in_folder(spec)))} in {folder}" if folder else pretty_bytes(spec.nbytes)
    return "\n".join([f"{address}: {steps:,} steps, capacity {spec.capacity:,}, {size}", *lines])
