"""From a config's entry under `buffers:` to the arguments of Manager.create."""

import warnings
import zlib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shm_replay import Buffer, Field, Manager, Prioritized, RateLimit
from shm_replay.errors import InvalidInput
from shm_replay.launch.config.arguments import Binder
from shm_replay.launch.config.document import KeyPath, Node
from shm_replay.launch.config.mappings import written_out
from shm_replay.launch.config.problems import ConfigError, quote, suggest
from shm_replay.launch.config.settings import BufferSettings, FieldSettings, FieldsFromSettings, PrioritySettings
from shm_replay.launch.config.staffing import RANDOM
from shm_replay.launch.config.validation import located, validate
from shm_replay.replay.checkpoint.loading import OVERRIDES
from shm_replay.replay.disk.keeping import CHANGEABLE
from shm_replay.replay.disk.viewing import discard_unused, is_unused
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.store import memory_for, sizes_in_folder
from shm_replay.shm.folder import folder_path, holds_buffer
from shm_replay.shm.names import check_name


@dataclass(frozen=True)
class BufferPlan:
    name: str
    fields: dict[str, Any]
    options: dict[str, Any]
    spec: BufferSpec
    resolved: dict[str, Any]  # the entry again, with defaults and the environment's fields written out
    folder: Path | None

    @property
    def nbytes(self) -> int:
        """Of shared memory."""
        return memory_for(self.spec, self.folder)

    @property
    def disk_bytes(self) -> int:
        return sum(sizes_in_folder(self.spec)) if self.folder else 0

    def was_kept(self) -> bool:
        """Whether its folder has an earlier run's buffer. One that never had a row is not worth keeping."""
        return self.folder is not None and holds_buffer(self.folder) and not is_unused(self.folder)

    def open(self, manager: Manager, *, progress: bool) -> Buffer:
        assert self.folder is not None
        return manager.open(self.name, self.folder, progress=progress, **{key: self.options[key] for key in CHANGEABLE})

    def _emptied_folder(self) -> Path | None:
        if self.folder and holds_buffer(self.folder):
            discard_unused(self.folder)
        return self.folder

    def load(self, manager: Manager, path: Path, *, progress: bool) -> Buffer:
        """Take the rows from a checkpoint, and from the config every setting that may change."""
        overrides = {key: self.options[key] for key in OVERRIDES}
        return manager.load(self.name, path, progress=progress, folder=self._emptied_folder(), **overrides)

    def create(self, manager: Manager) -> Buffer:
        return manager.create(self.name, self.fields, folder=self._emptied_folder(), **self.options)


def plan_buffer(
    name: str, settings: BufferSettings, root: Node, run_seed: int, binder: Binder, random: str
) -> BufferPlan:
    path = ("buffers", name)
    with located(root, path):
        check_name(name, what="buffer")
    fields = _all_fields(settings, root, path, binder)
    priority, resolved_priority = _priority(settings.priority, root, (*path, "priority"))
    annotations = _named_fields(settings.annotations, root, (*path, "annotations"))
    limit = settings.rate_limit.model_dump() if settings.rate_limit else None
    with located(root, (*path, "rate_limit")):
        rate_limit = RateLimit(**limit) if limit else None
    options: dict[str, Any] = settings.model_dump(exclude={"env", "fields_from", "fields", "folder"}) | {
        "episodic": bool(settings.episodic) or settings.env is not None,
        "priority": priority,
        "annotations": annotations,
        "rate_limit": rate_limit,
    }
    if settings.eviction == "reservoir" and settings.seed is None:
        options["seed"] = zlib.crc32(f"{run_seed}/{name}".encode())
    with located(root, path):
        spec = BufferSpec(fields, **options)
        spec.new_ring()  # which needs its codecs' libraries
    resolved = options | {
        "priority": resolved_priority,
        "annotations": _all_written_out(annotations),
        "rate_limit": limit,
        "fields": _all_written_out(fields),
        "folder": settings.folder,
    }
    folder = folder_path(settings.folder.replace(RANDOM, random)) if settings.folder else None
    return BufferPlan(name, fields, options, spec, resolved, folder)


def _all_fields(settings: BufferSettings, root: Node, path: KeyPath, binder: Binder) -> dict[str, Any]:
    if settings.env is None and settings.fields_from is None and not settings.fields:
        problem = 'needs env or fields. Add "env: CartPole-v1" or "fields: {obs: {dtype: float32, shape: [4]}}".'
        raise ConfigError(root.describe(path, problem))
    fields: dict[str, Any] = {}
    if settings.env is not None:
        if settings.episodic is False:
            problem = "a buffer made from an env is episodic. Remove this key, or list fields in place of env."
            raise ConfigError(root.describe((*path, "episodic"), problem))
        with located(root, (*path, "env")):
            fields |= _environment_fields(settings.env)
    if settings.fields_from is not None:
        fields |= _returned_fields(settings.fields_from, root, (*path, "fields_from"), binder)
    return fields | _named_fields(settings.fields, root, (*path, "fields"))


def _returned_fields(settings: FieldsFromSettings, root: Node, path: KeyPath, binder: Binder) -> dict[str, Any]:
    bound = binder.bind(path, settings.target, settings.args, None)
    target = bound.target
    with located(root, (*path, "args")):
        try:
            fields = bound.function(**bound.args)
        except InvalidInput:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
            raise InvalidInput(f"calling {target} raised {cause}. Change args or the function.") from None
    if not isinstance(fields, Mapping):
        problem = f"{target} must return a mapping of names to sr.Field, but returned {quote(fields)}."
        raise ConfigError(root.describe((*path, "target"), problem))
    return dict(fields)


def _named_fields(values: dict[str, Any], root: Node, path: KeyPath) -> dict[str, Any]:
    return {key: _field(value, root, (*path, key)) for key, value in values.items()}


def _environment_fields(name: str) -> dict[str, Any]:
    import gymnasium  # slow to import, and a config that lists its fields does without it

    from shm_replay.integrations.gymnasium import fields

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the samplers will make it again, and warn then
            env = gymnasium.make(name)
    except gymnasium.error.UnregisteredEnv:
        raise InvalidInput(
            f"Gymnasium has no environment {quote(name)}. "
            f"{suggest(name, gymnasium.registry, 'environments')} "
            'One that a package registers is named as "package:Name-v0".'
        ) from None
    except Exception as error:
        raise InvalidInput(
            f"Gymnasium could not make {quote(name)}: {type(error).__name__}: {str(error).rstrip('.')}. "
            "Correct that, or list fields in place of env."
        ) from None
    with closing(env):
        return fields(env)


def _field(value: object, root: Node, path: KeyPath) -> Any:
    """A dtype's name or a mapping of Field's keywords is a field; any other mapping or list is a nest."""
    if isinstance(value, str):
        value = {"dtype": value}
    if isinstance(value, list) and value:
        return tuple(_field(item, root, (*path, index)) for index, item in enumerate(value))
    if not isinstance(value, dict) or not value:
        problem = f'expected a field, such as "int64" or "{{dtype: float32, shape: [4]}}", but got {quote(value)}.'
        raise ConfigError(root.describe(path, problem))
    if not any(_is_option(key, item) for key, item in value.items()):
        return _named_fields(value, root, path)
    settings = validate(FieldSettings, value, root, path)
    with located(root, path):
        return Field(settings.dtype, tuple(settings.shape), **settings.model_dump(exclude={"dtype", "shape"}))


def _is_option(key: str, value: object) -> bool:
    if key == "mutable":  # a nest may have a field of that name, as it could before there was the option
        return isinstance(value, bool)
    if key == "quality":  # likewise
        return isinstance(value, int)
    return key in FieldSettings.model_fields and not isinstance(value, dict)


def _all_written_out(fields: Any) -> Any:
    if isinstance(fields, Mapping):
        return {key: _all_written_out(value) for key, value in fields.items()}
    if isinstance(fields, tuple):
        return [_all_written_out(value) for value in fields]
    return written_out(fields)


def _priority(value: dict[str, Any] | None, root: Node, path: KeyPath) -> tuple[Any, Any]:
    """The argument for Manager.create, and the same as plain data."""
    if value is None:
        return None, None
    if value and all(
        isinstance(item, dict) and key not in PrioritySettings.model_fields for key, item in value.items()
    ):
        trees = {key: _tree(item, root, (*path, key)) for key, item in value.items()}
        return {key: tree for key, (tree, _) in trees.items()}, {key: plain for key, (_, plain) in trees.items()}
    return _tree(value, root, path)


def _tree(value: object, root: Node, path: KeyPath) -> tuple[Prioritized, dict[str, Any]]:
    options = validate(PrioritySettings, value, root, path).model_dump()
    with located(root, path):
        return Prioritized(**options), options
