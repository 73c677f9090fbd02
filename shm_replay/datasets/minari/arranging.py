"""Which leaf of a buffer goes where in a Minari episode."""

from collections.abc import Collection, Mapping

from shm_replay.datasets.column_names import usual
from shm_replay.datasets.minari.dataset import HAS_SEED, INFOS, SEED, SPACES, STEP_INFOS
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.schema.fields import ENDINGS, Field, Leaf, type_name
from shm_replay.replay.schema.paths import Path, name_of
from shm_replay.replay.schema.spec import BufferSpec

_CHOOSING = "Leave it out by listing the other fields in columns (--columns)."


class Arrangement:
    """`chosen` are leaves and priorities. Those that Minari cannot do without are taken anyway."""

    def __init__(self, spec: BufferSpec, chosen: Collection[str], address: str) -> None:
        self._spec, self._address = spec, address
        if not spec.episodic:
            raise InvalidInput(
                f"Minari stores episodes, but {address} is not episodic. If its rows are in order, export them to an "
                ".npz, and import that with episodic=True (--episodic)."
            )
        self.tops = {role: self._top(role) for role in ("obs", "action", "reward")}
        self.roles = {
            role: [leaf for leaf in spec.schema.columns if leaf.path[0] == top] for role, top in self.tops.items()
        }
        leaves = {leaf.name: leaf for leaf in spec.schema.leaves}
        self._check_roles(leaves)
        # Those whose next values are a field of their own, as with Stable-Baselines3. No writer has compared the two.
        self.stored_twice = [leaf.name for leaf in self.roles["obs"] if not leaf.field.next]
        seeds = {SEED: Field("uint64"), HAS_SEED: Field("bool")}
        self.has_seeds = all(name in chosen and spec.schema.fields.get(name) == field for name, field in seeds.items())
        placed = [leaf.name for role in self.roles.values() for leaf in role]
        placed += [*ENDINGS, *(f"next_{leaf.name}" for leaf in self.roles["obs"]), *(seeds if self.has_seeds else ())]
        self.infos: dict[str, str] = {}  # the column, by its name in the infos
        self.note: dict[str, list[Path]] = {"padded": [], "with_next": []}
        self.with_next = {leaf.name for leaf in self.roles["obs"]}  # columns that get their last next value,
        self.padded: set[str] = set()  # and those that get a zero in its place
        for name in chosen:
            leaf = leaves.get(name)
            now = name.removeprefix("next_")
            if name not in placed and not (leaf and leaf.is_next and now in chosen and now not in placed):
                self._add_info(name, leaf)
        needed = [*placed, *self.infos.values(), *(f"next_{name}" for name in self.with_next)]
        self.fields = {name: leaves[name].field if name in leaves else Field("float32") for name in needed}
        for name, field in self.fields.items():
            if field.varies and (type_name(field) != "text" or name == self.tops["reward"]):
                raise InvalidInput(
                    f'"{name}" is {field}, but of values of any length Minari holds only text, and not as a reward. '
                    "Export to an .npz, or if it would be an info, list the other fields in columns (--columns)."
                )

    def _top(self, role: str) -> str:
        fields = self._spec.schema.fields
        found = [role] if role in fields else [name for name in fields if usual(name) == role]
        if len(found) != 1:
            raise InvalidInput(
                f'Minari needs a field "{role}", but {self._address} has {quoted(fields)}. Export it to an .npz, and '
                f'import that with columns={{"FIELD": "{role}"}} (--map FIELD={role}).'
            )
        return found[0]

    def _check_roles(self, leaves: Mapping[str, Leaf]) -> None:
        for leaf in self.roles["obs"]:
            then = leaves.get(f"next_{leaf.name}")
            if then is None or (then.field.dtype, then.field.shape) != (leaf.field.dtype, leaf.field.shape):
                raise InvalidInput(
                    f'Minari needs each episode\'s last observation, but "{leaf.name}" of {self._address} has neither '
                    f'next=True nor a field "next_{leaf.name}" of its type and shape. If another field has the next '
                    "ones, export to an .npz, and import that with --map."
                )
        if len(self.roles["reward"][0].path) > 1:
            raise InvalidInput(f"Minari's rewards are one array, but {self._address} nests them. Export to an .npz.")
        for leaf in (leaf for role in self.roles.values() for leaf in role):
            if leaf.field.dtype.kind == "c":
                raise InvalidInput(f'"{leaf.name}" is complex, which Minari has no space for. Export to an .npz.')
        for leaf in (leaf for role in SPACES for leaf in self.roles[role]):
            if any(_is_bad(key) or "/" in str(key) for key in leaf.path):
                raise InvalidInput(f'Minari cannot store the keys of "{leaf.name}": {leaf.path}. Export to an .npz.')

    def _add_info(self, column: str, leaf: Leaf | None) -> None:
        path = leaf.path if leaf else (column,)
        has_next = bool(leaf and leaf.field.next and not leaf.is_next)
        came_as_info = len(path) > 1 and all(isinstance(key, str) for key in path)
        if came_as_info and path[0] == (INFOS if has_next else STEP_INFOS):
            name = name_of(path[1:])
        else:
            name = column
            self.note["with_next" if has_next else "padded"].append(path)
            self.padded.update(() if has_next else [column])
        if any(map(_is_bad, name.split("/"))):
            raise InvalidInput(f'"{column}" cannot name one of Minari\'s infos. {_CHOOSING}')
        for other, source in self.infos.items():
            if f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/"):
                raise InvalidInput(f'"{column}" would take the place of "{source}" in Minari\'s infos. {_CHOOSING}')
        self.infos[name] = column
        self.with_next.update([column] if has_next else ())


def _is_bad(key: str | int) -> bool:
    """For HDF5, whose names are paths."""
    return key in ("", ".") or "\0" in str(key)
