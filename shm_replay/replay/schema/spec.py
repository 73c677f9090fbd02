"""A buffer's settings: checked, sized and written as JSON, all without allocating anything."""

import json
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from typing import Any, Literal, Self

from shm_replay._core import native
from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.codec import jpeg_codec
from shm_replay.replay.pace import RateLimit
from shm_replay.replay.priorities import Prioritized, highest_priority
from shm_replay.replay.schema.fields import MAX_ARRAYS, MAX_FIELDS, Field, Fields, Leaf, Schema, item_bytes
from shm_replay.shm.segment import MAX_DESCRIPTION, size_with_header

MAX_BUFFER_BYTES = 1 << 56
DEFAULT_TREE = "default"
EPISODE_STRIDE = native.FIRST_STEP_ONLY
_BACK_PRESSURES = {"steps": native.FOR_STEPS, "episodes": native.FOR_EPISODES}
_LEAST_ROWS_IN_BUDGET = 4
_SMALL_BUDGET = 16 << 20  # by default, a buffer that needs no more than this has room even if nothing compresses
_USUAL_VALUE = 256  # bytes that the default budget allows for each value of any length
_MAX_CONSUMER_NAME = 100


def budget_for(length: int) -> int:
    """How much of a ring's `variable_bytes` so many bytes of one row take up."""
    return -(-length // native.CHUNK_PAYLOAD) * native.CHUNK_BYTES


class BufferSpec:
    """See Manager.create for what the settings mean."""

    MAX_ROW_BYTES = 1 << 30  # within what LZ4 can pack, and what a numpy record in a checkpoint can hold
    MAX_FIELDS, MAX_NAME_BYTES = MAX_FIELDS, 1 << 20

    def __init__(
        self,
        fields: Fields,
        *,
        capacity: int,
        priority: Prioritized | Mapping[str, Prioritized] | None = None,
        eviction: Literal["fifo", "reservoir"] = "fifo",
        min_size: int = 1,
        episodic: bool = False,
        annotations: Mapping[str, Field] | None = None,
        compressed_bytes: int | None = None,
        rate_limit: RateLimit | None = None,
        back_pressure: Literal["steps", "episodes"] | None = None,
        seed: int | None = None,
        variable_bytes: int | None = None,
        consumers: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(rate_limit, RateLimit | None):
            raise InvalidInput(f"rate_limit must be sr.RateLimit(...) or None, but got {rate_limit!r}.")
        self.rate_limit = rate_limit
        self.episodic = options.flag(episodic, "episodic")
        self.schema = Schema(fields, episodic=self.episodic, most=self.MAX_FIELDS)
        self.capacity = options.whole(capacity, "capacity", 1 + self.schema.has_next, native.MAX_CAPACITY)
        self.eviction = options.one_of(eviction, "eviction", ["fifo", "reservoir"])
        self.min_size = options.whole(min_size, "min_size, which cannot exceed the capacity,", 0, self.capacity)
        self.trees = self._check_trees(priority)
        self.annotations = self._check_annotations(annotations)
        self.annotation_leaves = [  # the core numbers them after the fields
            Leaf((name,), field, column)
            for column, (name, field) in enumerate(self.annotations.items(), len(self.schema.columns))
        ]
        self._mutable = [leaf for leaf in self.schema.columns if leaf.field.mutable]
        self.rewritable = self._check_rewritable()
        if None not in (variable_bytes, compressed_bytes) and variable_bytes != compressed_bytes:
            raise InvalidInput("compressed_bytes is another name for variable_bytes. Give one of them.")
        self.has_varying = any(leaf.field.varies for leaf in self.schema.columns)
        self.variable_bytes = (
            self._check_budget(variable_bytes, "variable_bytes")
            if compressed_bytes is None
            else self._check_budget(compressed_bytes, "compressed_bytes")
        )
        self.consumers = self._check_consumers(consumers)
        self.back_pressure = (
            None if back_pressure is None else options.one_of(back_pressure, "back_pressure", list(_BACK_PRESSURES))
        )
        self.seed = None if seed is None else options.whole(seed, "seed", 0, 2**64 - 1)
        self._check_combination()
        self._check_size()

    def _check_combination(self) -> None:
        uses = {"episodic": self.episodic, "back_pressure": self.back_pressure, "consumers": self.consumers}
        for name, is_used in uses.items():
            if is_used and self.eviction == "reservoir":
                raise InvalidInput(
                    f'a reservoir keeps single rows at random, so it cannot have {name}. Use eviction="fifo".'
                )
        if self.back_pressure == "episodes" and not self.episodic:
            raise InvalidInput('back_pressure="episodes" needs episodic=True. Without episodes, use "steps".')

    def _check_consumers(self, consumers: object) -> tuple[str, ...]:
        names = [] if consumers is None else consumers
        if not isinstance(names, list | tuple) or not all(
            isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_CONSUMER_NAME for name in names
        ):
            raise InvalidInput(
                f"consumers must be a list of names of 1 to {_MAX_CONSUMER_NAME} printable characters, such as "
                f'["score", "train"], but got {reprlib.repr(consumers)}.'
            )
        if len(names) > native.MAX_CONSUMERS:
            raise InvalidInput(f"a buffer has at most {native.MAX_CONSUMERS} consumers, but got {len(names):,}.")
        if len(set(names)) < len(names):
            raise InvalidInput(f"consumers has a name twice: {names}. Any number of readers can share one consumer.")
        return tuple(names)

    def _check_trees(self, priority: Prioritized | Mapping[str, Prioritized] | None) -> dict[str, Prioritized]:
        if priority is None:
            return {}
        trees = priority if isinstance(priority, Mapping) else {DEFAULT_TREE: priority}
        if not all(isinstance(name, str) and isinstance(tree, Prioritized) for name, tree in trees.items()):
            raise InvalidInput(
                f"priority must be sr.Prioritized(...), a mapping of names to those, or None, but got {priority!r}."
            )
        if len(trees) > native.MAX_TREES:
            raise InvalidInput(f"a buffer has at most {native.MAX_TREES} priority trees, but got {len(trees)}.")
        if not self.episodic and any(tree.starts != 1 for tree in trees.values()):
            raise InvalidInput("Prioritized(starts=...) counts steps from an episode's start: set episodic=True.")
        return dict(trees)

    def _check_annotations(self, annotations: Mapping[str, Field] | None) -> dict[str, Field]:
        if annotations is None or annotations == {}:
            return {}
        taken = {leaf.path[0] for leaf in self.schema.leaves} | {"priority", "timeout"}
        for name, field in Schema(annotations, episodic=False).fields.items():
            if not isinstance(field, Field) or field.compress:
                raise InvalidInput(f'annotation "{name}" must be one sr.Field, neither nested nor compressed.')
            if field.varies:
                raise InvalidInput(
                    f'annotation "{name}" needs a fixed shape. Add values of any length to a second buffer instead.'
                )
            if clash := taken & {name, f"has_{name}"}:
                raise InvalidInput(f'annotation "{name}" needs the name "{min(clash)}", which is taken. Rename it.')
            taken |= {name, f"has_{name}"}
        return dict(annotations)

    def _check_rewritable(self) -> dict[str, Field]:
        """All that `annotate` takes, in the core's order."""
        for leaf in self._mutable:
            if leaf.path[0] == "timeout" or leaf.name in self.annotations:
                raise InvalidInput(
                    f'field "{leaf.name}" cannot be mutable, as annotate() has another use for that name. Rename it.'
                )
        return self.annotations | {leaf.name: leaf.field for leaf in self._mutable}

    def _check_budget(self, budget: object, name: str) -> int | None:
        packed = [leaf for leaf in self.schema.columns if leaf.field.compress]
        varying = sum(leaf.field.varies for leaf in self.schema.columns)
        if not packed and not varying:
            if budget is not None:
                raise InvalidInput(
                    f'{name} is for fields of any length or with compress="lz4" or "jpeg", and there is none.'
                )
            return None
        # LZ4 can grow a value a little, and even such rows must fit, or add could fail halfway.
        worst = sum(budget_for(native.packed_room(min(leaf.field.nbytes, MAX_BUFFER_BYTES)) + 1) for leaf in packed)
        least, reason = _LEAST_ROWS_IN_BUDGET * (worst or native.CHUNK_BYTES), ""
        if self.eviction == "reservoir":
            least, reason = self.capacity, ", of which each row of a reservoir has an equal share,"
        elif packed:
            reason = f", which must hold {_LEAST_ROWS_IN_BUDGET} rows that do not compress,"
        if budget is None:
            uncompressed = self.capacity * worst
            for_varying = max(self.capacity * varying * _USUAL_VALUE, _SMALL_BUDGET) if varying else 0
            return min(max(least, min(uncompressed, _SMALL_BUDGET), uncompressed // 4) + for_varying, MAX_BUFFER_BYTES)
        return options.whole(budget, name + reason, least, MAX_BUFFER_BYTES)

    def _check_size(self) -> None:
        fields = [leaf.field for leaf in self.schema.columns] + list(self.annotations.values())
        if (row := sum(max(field.nbytes, item_bytes(field)) for field in fields)) > self.MAX_ROW_BYTES:
            raise InvalidInput(f"a row takes at most {self.MAX_ROW_BYTES:,} bytes, but these fields take {row:,}.")
        row = sum(field.nbytes for field in fields)
        if row * self.capacity > MAX_BUFFER_BYTES:
            raise InvalidInput(f"{self.capacity:,} rows of {row:,} bytes fit no machine. Lower the capacity.")
        if len(json.dumps(self.to_json())) > self.MAX_NAME_BYTES:
            raise InvalidInput(f"the fields' names take over {self.MAX_NAME_BYTES >> 20} MB together. Shorten them.")

    def new_ring(self, *, keeps_newest: bool = False, rehearsed_limit: int = 0, on_disk: bool = False) -> native.Ring:
        """The layout, not yet mapped."""
        return native.Ring(
            capacity=self.capacity,
            min_size=self.min_size,
            budget=self.variable_bytes or 0,
            episodic=self.episodic,
            keeps_newest=keeps_newest,
            columns=[
                (leaf.field.nbytes, leaf.field.next, bool(leaf.field.compress), item_bytes(leaf.field))
                for leaf in self.schema.columns
            ],
            annotations=[(field.nbytes, False, False, 0) for field in self.rewritable.values()],
            mutable=[leaf.column for leaf in self._mutable],
            trees=[
                (
                    tree.alpha,
                    tree.epsilon,
                    highest_priority(tree),
                    EPISODE_STRIDE if tree.starts == "episode" else tree.starts,
                    tree.default == "stored",
                )
                for tree in self.trees.values()
            ],
            rate_limit=astuple(self.rate_limit) if self.rate_limit else (0, 0),
            reservoir=self.eviction == "reservoir",
            back_pressure=_BACK_PRESSURES[self.back_pressure] if self.back_pressure else 0,
            consumers=len(self.consumers),
            rehearsed_limit=rehearsed_limit,
            on_disk=on_disk,
            images={
                leaf.column: jpeg_codec(leaf.field.shape, leaf.field.quality)
                for leaf in self.schema.columns
                if leaf.field.quality
            },
        )

    def most_steps(self, wanted: int) -> int:
        """`wanted`, or as many steps as the rate limit allows in one call."""
        return min(wanted, self.rate_limit._most_steps) if self.rate_limit else wanted

    @property
    def nbytes(self) -> int:
        """The size of its segment, if it has no folder."""
        return size_with_header(self.to_json(), self.new_ring().size)

    def settings(self) -> dict[str, Any]:
        """The arguments that make this spec."""
        return {
            "fields": self.schema.fields,
            "capacity": self.capacity,
            "priority": self.trees,
            "eviction": self.eviction,
            "min_size": self.min_size,
            "episodic": self.episodic,
            "annotations": self.annotations,
            "compressed_bytes": self.variable_bytes,  # the name that checkpoints have for it
            "rate_limit": self.rate_limit,
            "back_pressure": self.back_pressure,
            "seed": self.seed,
        } | ({"consumers": self.consumers} if self.consumers else {})

    def to_json(self) -> dict[str, Any]:
        return self.settings() | {
            "fields": self.schema.to_json(),
            "priority": {name: asdict(tree) for name, tree in self.trees.items()},
            "annotations": Schema(self.annotations).to_json() if self.annotations else [],
            "rate_limit": asdict(self.rate_limit) if self.rate_limit else None,
        }

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> Self:
        """Checks the settings as if a user had given them. Raises InvalidInput."""
        try:
            settings = dict(description)
            settings["fields"] = Schema.fields_from_json(settings["fields"])
            settings["annotations"] = Schema.fields_from_json(settings["annotations"])
            settings["priority"] = {name: Prioritized(**tree) for name, tree in settings["priority"].items()}
            if settings["rate_limit"] is not None:
                settings["rate_limit"] = RateLimit(**settings["rate_limit"])
            return cls(**settings)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InvalidInput(f"its settings cannot be read ({error})") from None


class WeightsSpec(BufferSpec):
    """The ring behind a set of weights, whose one row is a whole model."""

    MAX_ROW_BYTES = 1 << 34
    MAX_FIELDS, MAX_NAME_BYTES = MAX_ARRAYS + 1, MAX_DESCRIPTION  # the one more says when it was published
