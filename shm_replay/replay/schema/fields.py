"""What a row holds: fields, nested in dicts and tuples."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay import options
from shm_replay.replay.codec import MOST_PIXELS, image_shape
from shm_replay.replay.schema.paths import Path, is_within, name_of, nest, walk
from shm_replay.replay.schema.values import Target, as_array, bfloat16, conform, is_bfloat16

MAX_FIELDS = 1000
MAX_ARRAYS = 100_000  # of a set of weights
MAX_DIMENSIONS = 12
ENDINGS = ("terminated", "truncated")
Compression = Literal["lz4", "jpeg"]
_USUAL_QUALITY = 90
_STRINGS = {"text": native.TEXT, "bytes": native.BYTES}


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Field:
    """The type and shape of one value of a row.

    dtype: bool, or one of numpy's integer, float or complex types of up to 64 bits a component, or PyTorch's of that
        name; "bfloat16"; or "text" for a str, or "bytes", of any length.
    shape: of one row's value, which may be empty. Its first size may be None, for any length. Such values lie within
        the buffer's `variable_bytes`.
    next: `add` also takes, and batches also hold, `next_<name>`; it is stored only once. Needs episodic=True.
    finite: refuse NaN and infinities.
    pad: the value of positions outside an episode.
    compress: "lz4" stores it compressed, within the buffer's `variable_bytes`. So does "jpeg", for images, with loss.
    mutable: `Reader.annotate` can rewrite it. That takes room for three copies, where an annotation takes two.
    quality: of "jpeg", from 1 to 100; 90 by default.
    """

    dtype: np.dtype[Any]
    shape: tuple[Any, ...]
    next: bool
    finite: bool
    pad: float
    compress: Compression | None
    mutable: bool = False  # also for those that version 0.1.0 pickled, as are the next
    quality: int | None = None
    _varying: int = native.FIXED

    def __init__(
        self,
        dtype: DTypeLike,
        shape: int | Sequence[int | None] = (),
        *,
        next: bool = False,
        finite: bool = False,
        pad: float = 0,
        compress: Literal["lz4", "jpeg"] | None = None,
        mutable: bool = False,
        quality: int | None = None,
    ) -> None:
        named = "text" if dtype is str else "bytes" if dtype is bytes else dtype
        string = _STRINGS.get(named) if isinstance(named, str) else None
        exact = np.dtype(object) if string else _numeric_dtype(dtype)
        sizes = tuple(shape) if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
        if len(sizes) > MAX_DIMENSIONS:
            raise InvalidInput(f"a field has at most {MAX_DIMENSIONS} dimensions, but got {len(sizes)}.")
        if string and (sizes or finite or pad):
            raise InvalidInput(
                f"a {named} field holds one value of any length, and has no shape, finite or pad. Leave those out."
            )
        varies = isinstance(shape, Iterable) and bool(sizes) and sizes[0] is None
        if any(size is None for size in sizes[1:]):
            raise InvalidInput(f"only a field's first axis can vary, as in (None, 7), but got the shape {sizes}.")
        name = "each size after the None" if varies else "each size in a field's shape"
        options.settle(
            self,
            dtype=exact,
            shape=(*sizes[:varies], *(options.whole(size, name, int(varies)) for size in sizes[varies:])),
            _varying=string or (native.ARRAYS if varies else native.FIXED),
            next=options.flag(next, "next"),
            finite=options.flag(finite, "finite"),
            pad=("" if string == native.TEXT else b"") if string else _padding(pad, exact),
            compress=None if compress is None else options.one_of(compress, "compress", get_args(Compression)),
            quality=_quality(compress, quality),
            mutable=options.flag(mutable, "mutable"),
        )
        if self.varies and (self.mutable or self.compress):
            raise InvalidInput(
                f"a field of any length cannot be {'mutable' if self.mutable else 'compressed'}: that needs a fixed "
                "shape. Drop the option; a stage that makes such values anew adds them to a second buffer."
            )
        if self.quality and not image_shape(self.dtype, self.shape):
            raise InvalidInput(
                f'compress="jpeg" is for uint8 images, (..., H, W, 3) or grey (..., H, W), of at most {MOST_PIXELS:,} '
                f'pixels a side, but got {type_name(self)} {self.shape}. For other values, use "lz4".'
            )
        if self.mutable and (self.next or self.compress):
            raise InvalidInput(
                f"a mutable field cannot {'have next=True' if self.next else 'be compressed'}, as its values are "
                "rewritten one step at a time, in room of a fixed size. Drop one of the two."
            )

    @property
    def varies(self) -> bool:
        """Whether its values have any length."""
        return self._varying != native.FIXED

    @property
    def nbytes(self) -> int:
        """Of one value or, if they vary, of what says where it is."""
        return native.PACKED_BYTES if self._varying else self.dtype.itemsize * math.prod(self.shape)

    def _options(self) -> dict[str, Any]:
        chosen = {"next": self.next, "finite": self.finite, "pad": self.pad, "compress": self.compress}
        return {
            name: value
            for name, value in (chosen | {"mutable": self.mutable, "quality": self.quality}).items()
            if value
        }

    def __repr__(self) -> str:
        parts = [repr(type_name(self)), *([repr(self.shape)] if self.shape else [])]
        return f"Field({', '.join(parts + [f'{name}={value!r}' for name, value in self._options().items()])})"

    # By their text, so that two fields padded with NaN are equal.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


def type_name(field: Field) -> str:
    """What it was declared with."""
    return next((name for name, kind in _STRINGS.items() if kind == field._varying), field.dtype.name)


def item_form(field: Field) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The type and shape of what a value has any number of, or else of the value."""
    if field.dtype == object:
        return np.dtype(np.uint8), ()
    return field.dtype, field.shape[1:] if field.varies else field.shape


def item_bytes(field: Field) -> int:
    """0 unless it varies."""
    dtype, shape = item_form(field)
    return dtype.itemsize * math.prod(shape) if field.varies else 0


def varies_alike(field: Field, other: Field) -> bool:
    return field._varying == other._varying


def with_just(field: Field, **chosen: Any) -> Field:
    """A field of its type and shape, with just these options."""
    return Field(type_name(field), field.shape, **chosen)


Node: TypeAlias = "Field | Mapping[str, Node] | tuple[Node, ...]"
Fields: TypeAlias = Mapping[str, Node]


def _quality(compress: object, quality: object) -> int | None:
    if isinstance(compress, str) and compress == "jpeg":
        return options.whole(_USUAL_QUALITY if quality is None else quality, "quality", 1, 100)
    if quality is not None:
        raise InvalidInput('quality is for compress="jpeg". Add that, or leave it out.')
    return None


def _padding(pad: float, dtype: np.dtype[Any]) -> Any:
    real = dtype if is_bfloat16(dtype) else dtype.type(0).real.dtype
    return (np.zeros((), real) if type(pad) is int and not pad else conform(pad, Target("pad", "Field", real))).item()


def _numeric_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        named = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
        if named == "bfloat16" if isinstance(named, str) else named is not None and is_bfloat16(np.dtype(named)):
            return bfloat16()
        exact = None if named is None else np.dtype(named)
    except (TypeError, ValueError, SyntaxError):
        exact = None
    # A type that another library has added to numpy (isbuiltin 2) has no name in a process without that library.
    if exact is None or exact.kind not in "biufc" or exact.char in "gG" or exact.isbuiltin == 2:
        raise InvalidInput(
            f"{dtype!r} cannot be a field's dtype. Use bool, or a numpy integer, float or complex type "
            'such as "uint8", "int64" or "float32"; or "bfloat16", "text" or "bytes".'
        )
    return np.dtype(exact.name)


@dataclass(frozen=True)
class Leaf:
    """One array that `add` takes and a batch holds: a field, or its next value."""

    path: Path
    field: Field
    column: int
    is_next: bool = False

    @property
    def name(self) -> str:
        return name_of(self.path)


def _declared(fields: object, episodic: bool, most: int) -> list[tuple[Path, Field]]:
    if not isinstance(fields, Mapping):
        raise InvalidInput(f"fields must be a mapping of names to sr.Field, but got {reprlib.repr(fields)}.")
    declared: list[tuple[Path, Field]] = []
    for path, field in walk(fields):
        if not isinstance(field, Field):
            raise InvalidInput(
                f'field "{name_of(path)}" is {reprlib.repr(field)}. Declare it as sr.Field(dtype, shape), '
                "or make the fields from an example row with sr.fields_like."
            )
        if episodic and path[0] in ENDINGS:
            if len(path) > 1 or field != Field("bool"):
                raise InvalidInput(f'an episodic buffer has its own "{path[0]}", a single bool. Rename this field.')
            continue
        declared.append((path, field))
        if len(declared) > most:
            limit = (
                f"a row has at most {most:,} fields"
                if most == MAX_FIELDS
                else f"weights have at most {MAX_ARRAYS:,} arrays"
            )
            raise InvalidInput(f"{limit}. Stack similar ones into one array.")
    return declared + [((name,), Field("bool")) for name in (ENDINGS if episodic else ())]


class Schema:
    """Checked fields. `columns` are what is stored; `leaves` are those and their next values."""

    def __init__(self, fields: Fields, *, episodic: bool = False, most: int = MAX_FIELDS) -> None:
        self.columns = [Leaf(*declared, column) for column, declared in enumerate(_declared(fields, episodic, most))]
        self.fields = nest((leaf.path, leaf.field) for leaf in self.columns)
        self.leaves = self.columns + [
            replace(leaf, path=(f"next_{leaf.path[0]}", *leaf.path[1:]), is_next=True)
            for leaf in self.columns
            if leaf.field.next
        ]
        self._check_next_values(episodic)
        if len({leaf.name for leaf in self.leaves}) < len(self.leaves):
            raise InvalidInput('two fields have one name once "/" joins their parts. Rename one.')
        self.places = nest((leaf.path, place) for place, leaf in enumerate(self.leaves))  # in `leaves`, as a row
        self.has_next = len(self.leaves) > len(self.columns)

    def _check_next_values(self, episodic: bool) -> None:
        with_next = {leaf.path[0] for leaf in self.columns if leaf.field.next}
        for leaf in self.columns:
            top = leaf.path[0]
            if top in with_next and not episodic:
                raise InvalidInput(
                    f'field "{top}" has next=True, which needs episodic=True. Without episodes, '
                    f'declare "next_{top}" as a field of its own.'
                )
            if top in with_next and not leaf.field.next:
                raise InvalidInput(f'"{leaf.name}" needs next=True, as other fields in "{top}" have it.')
            if top in with_next and f"next_{top}" in self.fields:
                raise InvalidInput(f'"{top}" has next=True, which provides "next_{top}". Do not declare it.')

    def select(self, names: Iterable[str], option: str, among: Sequence[Leaf] | None = None) -> list[Leaf]:
        """The leaves that these names name or contain, in the schema's order."""
        leaves = self.leaves if among is None else among
        names = list(names)
        for name in names:
            if not any(is_within(leaf.path, name) for leaf in leaves):
                known = [leaf.name for leaf in leaves]
                raise InvalidInput(f'{option} names no field "{name}". {choices(name, known, "fields")}')
        return [leaf for leaf in leaves if any(is_within(leaf.path, name) for name in names)]

    def flatten(self, row: Mapping[str, Any], subject: str, verb: str) -> list[Any]:
        """A row's values, in the order of `leaves`."""
        values: list[Any] = [None] * len(self.leaves)
        _take(self.places, row, (), values, subject, verb)
        return values

    def to_json(self) -> list[Any]:
        return [[leaf.path, type_name(leaf.field), leaf.field.shape, leaf.field._options()] for leaf in self.columns]

    @staticmethod
    def fields_from_json(columns: list[Any]) -> dict[str, Any]:
        if any(isinstance(key, int) and not 0 <= key < MAX_ARRAYS for path, *_ in columns for key in path):
            raise InvalidInput("a tuple has too many places.")
        return nest((tuple(path), Field(dtype, shape, **rest)) for path, dtype, shape, rest in columns)


def _take(shape: Any, given: Any, path: Path, values: list[Any], subject: str, verb: str) -> None:
    """No closure: one that calls itself is a cycle, and would keep the caller's arrays until the collector came."""
    if isinstance(shape, int):
        values[shape] = given
    elif isinstance(shape, dict):
        if isinstance(given, tuple) and hasattr(given, "_asdict"):  # such as a graph, whose edges may be None
            parts = given._asdict().items()
            given = {key: () if part is None else part for key, part in parts if part is not None or key in shape}
        if not isinstance(given, Mapping) or set(given.keys()) != shape.keys():
            raise _wrong_keys(shape, given, path, subject, verb)
        for key, child in shape.items():
            _take(child, given[key], (*path, key), values, subject, verb)
    elif isinstance(given, tuple | list) and len(given) == len(shape):
        for place, child in enumerate(shape):
            _take(child, given[place], (*path, place), values, subject, verb)
    else:
        raise InvalidInput(
            f'field "{name_of(path)}" of {subject} is a tuple of {len(shape)}, '
            f"but {verb}() got {reprlib.repr(given)}. Pass one value for each of its places."
        )


def _wrong_keys(shape: dict[str, Any], given: Any, path: Path, subject: str, verb: str) -> InvalidInput:
    known = [name_of((*path, key)) for key in shape]
    if not isinstance(given, Mapping):
        return InvalidInput(
            f'field "{name_of(path)}" of {subject} is a dict of {quoted(shape)}, '
            f"but {verb}() got {reprlib.repr(given)}. Pass a mapping with those keys."
        )
    if unknown := [name_of((*path, key)) for key, _ in given.items() if key not in shape]:
        return InvalidInput(
            f"{verb}() got {quoted(unknown)}, but {subject} has no such field. "
            + ("Pass terminated and truncated. " if "done" in unknown and "terminated" in known else "")
            + choices(unknown[0], known, "fields")
        )
    missing = [name_of((*path, key)) for key in shape if key not in given]
    remedy = "Every field is needed."
    if not path and {"priority", "active"} & set(missing):
        remedy = f"As keywords, priority and active are options of {verb}(): pass the row as a mapping."
    return InvalidInput(
        f"{verb}() got no value for {quoted(missing)} of {subject}, whose fields are {quoted(known)}. {remedy}"
    )


def fields_like(row: Mapping[str, Any], *, episodic: bool = False) -> dict[str, Any]:
    """The fields that an example row needs.

    Arrays and numpy scalars keep their type; Python floats become float32, Python ints int64, and a str text.
    With `episodic`, a value that comes with a `next_<name>` becomes one field with next=True.

    row: names to values, nested in dicts and tuples.
    """
    if not isinstance(row, Mapping):
        raise InvalidInput(f"an example row is a mapping of names to values, but got {reprlib.repr(row)}.")
    paired = {name for name, _ in row.items() if episodic and f"next_{name}" in row}
    skipped = {f"next_{name}" for name in paired} | set(ENDINGS if episodic else ())
    fields = []
    for path, value in walk({name: value for name, value in row.items() if name not in skipped}):
        if isinstance(value, str | bytes):
            fields.append((path, Field("text" if isinstance(value, str) else "bytes", next=path[0] in paired)))
            continue
        try:
            array = as_array(value)
            is_plain_float = array.dtype == np.float64 and not hasattr(value, "dtype")
            fields.append(
                (
                    path,
                    Field("float32" if is_plain_float else array.dtype, array.shape, next=path[0] in paired),
                )
            )
        except (TypeError, ValueError) as error:
            raise InvalidInput(f'"{name_of(path)}" of the example cannot be a field: {error}') from None
    return nest(fields)
