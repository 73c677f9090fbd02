"""A buffer's episodes into a new Minari dataset, through Minari's own HDF5 storage."""

import errno
import json
import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path as Folder
from typing import Any

import numpy as np
from gymnasium import spaces

from shm_replay.datasets.minari import places
from shm_replay.datasets.minari.arranging import Arrangement
from shm_replay.datasets.minari.dataset import HAS_SEED, NOTE, SEED, SPACES, leaves_of
from shm_replay.datasets.minari.model import Model, is_outside, widest_space
from shm_replay.datasets.spool import STEP, Spool, ordered_ids
from shm_replay.datasets.table import CHUNK_BYTES, Advance
from shm_replay.errors import InvalidInput
from shm_replay.extras import importing
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.schema.fields import ENDINGS, Field
from shm_replay.replay.schema.paths import Path, name_of, nest
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store

with importing("minari"):
    import minari
    from minari.data_collector.episode_buffer import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

_log = logging.getLogger("shm_replay")
_EPISODES_AT_ONCE = 256  # whose metadata waits in memory, because Minari writes it in a call of its own


def write_minari(store: Store, folder: Folder, chosen: Collection[str], like: Any, progress: bool) -> int:
    arrangement = Arrangement(store.spec, chosen, store.address)
    nodes = {role: store.spec.schema.fields[arrangement.tops[role]] for role in SPACES}
    model = None if like is None else Model(like)
    found = {role: model.space(role, node) for role, node in nodes.items()} if model else {}
    with places.creating(folder) as partial, tempfile.TemporaryFile(dir=partial) as scratch:
        ids = ordered_ids(store)
        spool = Spool(scratch, {**arrangement.fields, STEP: Field("int64")}, len(ids))
        with progress_bar("Copying steps", len(ids), progress) as advance:
            spool.take(store, ids, advance)
        if names := [name for name, has_nul in spool.has_nul.items() if has_nul]:
            raise InvalidInput(f'"{names[0]}" has text with a NUL, which HDF5 cannot hold. Export to an .npz.')
        episodes = _SpooledEpisodes(spool, arrangement, model)
        found = found or {role: episodes.widest_space(role, node) for role, node in nodes.items()}
        storage = MinariStorage.new(partial / "data", found["obs"], found["action"], jpeg_encoding=False)
        # Not through update_metadata, which takes authors only as a set, and so would change them.
        metadata = (model.metadata if model else {}) | MinariStorage.read_raw_metadata(storage.data_path)
        metadata |= {"dataset_id": places.id_for(folder), "minari_version": minari.__version__}
        metadata |= {NOTE: arrangement.note} if any(arrangement.note.values()) else {}
        (storage.data_path / places.METADATA).write_text(json.dumps(metadata))
        if episodes.disk_bytes() > shutil.disk_usage(partial).free:  # after a failed write, HDF5 crashes the process
            raise OSError(errno.ENOSPC, "")
        with progress_bar(f"Writing {folder}", spool.rows, progress) as advance:
            episodes.write(storage, advance)
    for remark in episodes.remarks(store.address):
        _log.warning("%s", remark)
    return spool.rows


def _for_minari(values: Array) -> Any:
    return values.tolist() if values.dtype == object else values


class _SpooledEpisodes:
    def __init__(self, spool: Spool, arrangement: Arrangement, model: Model | None) -> None:
        self._spool, self._arrangement, self._model = spool, arrangement, model
        ends = [np.logical_or(*flags) for flags in spool.chunks(ENDINGS, CHUNK_BYTES)]
        self._bounds = np.flatnonzero(np.concatenate([[True], *ends]))
        self._counts = Counter(unfinished=spool.unfinished)
        self._spaces: dict[Path, spaces.Space[Any]] = {}

    def widest_space(self, role: str, node: Any) -> spaces.Space[Any]:
        known: dict[str, spaces.Space[Any]] = {}
        for leaf in self._arrangement.roles[role]:
            names = [leaf.name, f"next_{leaf.name}"] if role == "obs" else [leaf.name]
            step = max(CHUNK_BYTES // max(self._spool.row_bytes(leaf.name), 1), 1)
            pieces = (piece for name in names for piece in self._spool.pieces(name, step))
            if leaf.field.varies:
                characters = {character for piece in pieces for character in set("".join(piece))}
                longest = max(1, *(self._spool.longest[name] for name in names))
                known[leaf.name] = spaces.Text(longest, min_length=0, charset="".join(sorted(characters)) or " ")
            elif leaf.field.dtype == np.int64 and not leaf.field.shape and self._spool.rows:
                extremes = [int(extreme) for piece in pieces for extreme in (piece.min(), piece.max())]
                if (count := max(extremes) - min(0, *extremes) + 1) <= 2**62:
                    known[leaf.name] = spaces.Discrete(count, start=min(0, *extremes))
        return widest_space(node, (self._arrangement.tops[role],), known)

    def disk_bytes(self) -> int:
        """A generous estimate. HDF5 rounds each array up to whole chunks, and gives it an index."""
        count, fields = len(self._bounds) - 1, self._arrangement.fields
        following = {f"next_{name}" for name in self._arrangement.with_next}
        row_bytes = sum(
            self._spool.row_bytes(name) + 32 * field.varies for name, field in fields.items() if name not in following
        )
        return (self._spool.rows + count) * row_bytes * 5 // 4 + count * len(fields) * 4096

    def write(self, storage: MinariStorage, advance: Advance) -> None:
        count = len(self._bounds) - 1
        self._spaces = dict(leaves_of({"obs": storage.observation_space, "action": storage.action_space}, ()))
        for first in range(0, max(count, 1), _EPISODES_AT_ONCE):  # without episodes, it still makes a valid file
            numbers = range(first, min(first + _EPISODES_AT_ONCE, count))
            metadatas: list[dict[str, Any]] = []
            storage.update_episodes(self._buffers(numbers, metadatas, advance))
            try:
                storage.update_episode_metadata(metadatas, numbers)
            except (TypeError, ValueError) as error:
                raise InvalidInput(
                    f"HDF5 cannot hold the seed, options or other metadata of an episode of like (--like): {error}. "
                    "Name the environment instead."
                ) from None

    def _buffers(
        self, numbers: Sequence[int], metadatas: list[dict[str, Any]], advance: Advance
    ) -> Iterator[EpisodeBuffer]:
        for number in numbers:
            buffer, metadata = self._episode(int(self._bounds[number]), int(self._bounds[number + 1]))
            metadatas.append({name_of(path): value for path, value in leaves_of(metadata, ())})
            yield buffer
            advance(len(buffer))

    def _column(self, name: str, start: int, stop: int) -> Array:
        values: Array = self._spool.read(name, start, stop)
        if name in self._arrangement.with_next:
            return np.concatenate([values, self._spool.read(f"next_{name}", stop - 1, stop)])
        if name in self._arrangement.padded:
            return np.concatenate([values, np.full_like(values[:1], "" if values.dtype == object else 0)])
        return values

    def _episode(self, start: int, stop: int) -> tuple[EpisodeBuffer, dict[str, Any]]:
        arrangement = self._arrangement
        arrays = {
            (role, *leaf.path[1:]): self._column(leaf.name, start, stop)
            for role, leaves in arrangement.roles.items()
            for leaf in leaves
        }
        self._check_no_gap(start, stop)
        terminations, truncations = (self._column(name, start, stop).copy() for name in ENDINGS)
        is_headless = bool(self._spool.read(STEP, start, start + 1)[0])
        self._counts["headless"] += is_headless
        seed = self._seed(start, stop) if arrangement.has_seeds and not is_headless else None
        original = self._model and self._model.original(
            {name_of(path): values for path, values in arrays.items()}, seed, by_seed=arrangement.has_seeds
        )
        tops = nest((path, _for_minari(values)) for path, values in arrays.items())
        infos: dict[str, Any] | None = nest(
            (tuple(name.split("/")), _for_minari(self._column(column, start, stop)))
            for name, column in arrangement.infos.items()
        )
        if original:
            metadata = {key: value for key, value in original.metadata.items() if key not in ("id", "total_steps")}
            truncations[-1] &= not original.is_unflagged
            infos = infos if infos or original.has_infos else None
        else:
            self._counts["outside"] += any(is_outside(arrays[path], space) for path, space in self._spaces.items())
            self._counts["scaled"] += self._looks_scaled(tops["action"])
            with np.errstate(all="ignore"):
                metadata = minari.EpisodeMetadataCallback()({"rewards": tops["reward"]})
            metadata |= {} if seed is None else {"seed": seed}
        endings: dict[str, Any] = {"terminations": terminations, "truncations": truncations}
        buffer = EpisodeBuffer(
            observations=tops["obs"], actions=tops["action"], rewards=tops["reward"], infos=infos, **endings
        )
        return buffer, metadata

    def _check_no_gap(self, start: int, stop: int) -> None:
        read = self._spool.read
        for name in self._arrangement.stored_twice:
            ours, theirs = read(name, start + 1, stop), read(f"next_{name}", start, stop - 1)
            if ours.tolist() != theirs.tolist() if ours.dtype == object else ours.tobytes() != theirs.tobytes():
                raise InvalidInput(
                    f'within an episode, "{name}" differs from the previous step\'s "next_{name}", but Minari keeps '
                    "each observation once. Export to an .npz, and import that with --on-gap cut."
                )

    def _looks_scaled(self, actions: Any) -> bool:
        """A buffer does not know who filled it, so this goes by Stable-Baselines3's layout and its range of actions."""
        space = self._spaces.get(("action",))
        if not (self._model and self._arrangement.stored_twice and isinstance(space, spaces.Box)):
            return False
        is_wider = (space.low < -1).any() or (space.high > 1).any()
        return bool(is_wider and space.is_bounded() and (np.abs(actions) <= 1).all())

    def _seed(self, start: int, stop: int) -> int | None:
        seeds, seeded = (self._column(name, start, stop) for name in (SEED, HAS_SEED))
        if (seeds != seeds[0]).any() or (seeded != seeded[0]).any():
            raise InvalidInput(
                f'"{SEED}" changes within an episode, but Minari keeps one seed for each. '
                "Leave it out by listing the other fields in columns (--columns)."
            )
        return int(seeds[0]) if seeded[0] else None

    def remarks(self, address: str) -> Iterator[str]:
        kinds = {
            "unfinished": "are unfinished, and end as truncated at their last stored step",
            "headless": "have lost their start, and begin at their oldest stored step, without a seed",
            "outside": "have observations or actions outside the spaces of like= (--like)",
        }
        for kind, remark in kinds.items():
            if self._counts[kind]:
                yield f"{self._counts[kind]:,} of the {len(self._bounds) - 1:,} episodes of {address} {remark}."
        if 0 < self._counts["scaled"] == len(self._bounds) - 1:
            yield (
                f"every action of {address} is within [-1, 1], but the space of like= (--like) is wider. If "
                "Stable-Baselines3 stored them, they are scaled: use like=gymnasium.wrappers.RescaleAction(env, -1, 1)."
            )
        if self._model is None:
            yield (
                f"{address} does not know its spaces, so they were inferred from its fields. For the true ones, "
                "name the environment or the original dataset with like= (--like)."
            )
