"""The core reads the usual rows itself, and must store and refuse exactly what `flatten` and `conform` would."""

import enum
import gc
import itertools
import math
import random
import sys
import tracemalloc
from collections import Counter, OrderedDict, defaultdict, namedtuple
from contextlib import suppress
from types import MappingProxyType

import numpy as np
import pytest
import torch

import shm_replay as sr
from shm_replay._core import native
from shm_replay.replay.priorities import conform_priority
from shm_replay.replay.schema.fields import Schema
from shm_replay.replay.write.form import Form
from shm_replay.replay.write.writer import Writer, prepare

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning", "ignore::DeprecationWarning")

REALS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
TYPES = [*REALS, "c8", "c16"]
WIDTHS = (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
WHOLE_EDGES = [
    *(sign * 2**bits + off for bits in WIDTHS for sign in (1, -1) for off in (-1, 0, 1)),
    *(65504, 65519, 65520, 10**400),
    2**60 + 2**36 + 1,  # as a float32 it rounds up, but by way of a float64 down
]  # fmt: skip
REAL_EDGES = [-0.0, 0.1, -0.5, 255.5, 65519.99, 2.0**-24, 2.0**-25, 1e-40, 5e-324, 3.4028235e38, 3.4028236e38, 1e300]
REAL_EDGES += [1 + 2.0**-11 + 2.0**-40, math.inf, -math.inf, math.nan, -math.nan]
Pair = namedtuple("Pair", "first second")
Move = enum.IntEnum("Move", "LEFT RIGHT")


class OddFloat(float):
    def __float__(self):
        return 7.0


class OddList(list):
    def __iter__(self):
        return reversed(self)


class OddDict(dict):
    def __getitem__(self, key):
        return 1


class OddTensor(torch.Tensor):
    def detach(self):
        return torch.zeros(self.shape)


@pytest.fixture
def asked(monkeypatch):
    """Counts what the core asks of Python."""
    counts = Counter()
    for owner, name in [(Form, "flatten"), (Form, "convert"), (Writer, "_convert_priority")]:

        def counted(*arguments, name=name, method=getattr(owner, name)):  # noqa: B008
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, counted)
    return counts


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error), str(error)


def assert_read_alike(form, value, leading=()):
    by_core = outcome(lambda: form.prepare({"x": value}, "b", "add", leading).to_bytes()[0])
    by_python = outcome(lambda: form.convert("b", "add", 0, value, leading, None).tobytes())
    assert by_core == by_python, (form.schema.fields, leading, value)


def form_of(*field, **options):
    return Form(Schema({"x": sr.Field(*field, **options)}))


def numbers_of(dtype):
    """Every edge that the type can hold or come near, and some arbitrary bits."""
    dtype, numbers = np.dtype(dtype), []
    for edge in WHOLE_EDGES + REAL_EDGES:
        with suppress(OverflowError, ValueError):
            numbers.append(np.array(edge).astype(dtype))
    noise = np.frombuffer(np.random.default_rng(0).bytes(40 * dtype.itemsize), dtype)
    numbers = np.concatenate([np.array(numbers), noise > 0 if dtype.kind == "b" else noise.view(dtype)])
    if dtype.char in "efd":  # a signalling NaN
        numbers = np.append(numbers, (np.array([np.inf], dtype).view(f"u{dtype.itemsize}") + 1).view(dtype))
    return numbers


@pytest.mark.parametrize("target", TYPES)
def test_every_edge_of_every_type(target):
    for finite in (False, True):
        one, many = form_of(target, finite=finite), form_of(target, 67, finite=finite)
        for edge in WHOLE_EDGES + REAL_EDGES:
            assert_read_alike(one, edge)
        for source in [*TYPES, "q", "Q", "g"]:
            for place, number in enumerate(numbers_of(source)):
                assert_read_alike(one, number)
                array = np.ones(67, source)  # for each lane of a vectorised loop, and for its remainder
                array[place % 67] = number
                assert_read_alike(many, array)


def test_every_half_and_every_rounding_to_one(asked):
    halves = np.arange(2**16, dtype="u2").view("f2")
    halves = halves[~np.isnan(halves)]
    steps = np.unique(halves[np.isfinite(halves)]).astype("f8")
    ties = (steps[1:] + steps[:-1]) / 2
    cases = [("f4", halves), ("f8", halves)]
    for near in (ties, ties.astype("f4")):
        cases += [("f2", near), ("f2", np.nextafter(near, np.inf)), ("f2", np.nextafter(near, -np.inf))]
    for target, values in cases:
        assert_read_alike(form_of(target, len(values)), values)
    assert asked["convert"] == len(cases)  # only by this test


class Values:
    """Makes values of about the given shape, in any container. Most are fit to be stored."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.edges = {dtype: numbers_of(dtype) for dtype in TYPES}

    def rarely(self, chance=0.04):
        return self.random.random() < chance

    def array(self, shape, dtype):
        array = np.array([self.random.randrange(2) for _ in range(math.prod(shape))], dtype)
        if array.size and self.rarely(0.3):
            array[self.random.randrange(array.size)] = self.random.choice(self.edges[dtype])
        return array.reshape(shape)

    def laid_out(self, array):
        return self.random.choice([
            lambda: array,
            lambda: array.copy("F"),
            lambda: np.stack([array, array], -1)[..., 1],
            lambda: np.stack([array, array], min(array.ndim, 1))[(slice(None), 0) if array.ndim else 0],
            lambda: np.flip(array),
            lambda: np.broadcast_to(array[:1] if array.ndim else array, array.shape),
            lambda: np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape),
            lambda: array.astype(array.dtype.newbyteorder()) if self.rarely(0.3) else array,
            lambda: np.ma.array(array, mask=True) if self.rarely(0.3) else array,
        ])()  # fmt: skip

    def tensor(self, array):
        tensor = torch.from_numpy(array.copy())
        is_inexact = array.dtype.kind in "fc"
        return self.random.choice([
            lambda: tensor,
            lambda: torch.from_numpy(array.copy("F")),
            lambda: torch.from_numpy(np.stack([array, array], -1))[..., 1],
            lambda: tensor[:1].expand(tensor.shape) if array.ndim else tensor,
            lambda: tensor.requires_grad_(is_inexact),
            lambda: torch.nn.Parameter(tensor, is_inexact),
            lambda: tensor.bfloat16(),
            lambda: self.random.choice([
                lambda: tensor.to(torch.complex64).conj(),
                lambda: (tensor.to(torch.complex64) * 1j).conj().imag,
                lambda: tensor.float().to_sparse(),
                lambda: tensor.float().to(torch.float8_e5m2),
                lambda: tensor.to("meta"),
                lambda: tensor.as_subclass(OddTensor),
            ])(),
        ])()  # fmt: skip

    def value(self, shape, dtype=None, kind=None):
        if dtype is None or self.rarely(0.1):
            dtype = self.random.choice(TYPES)
        if kind is None or self.rarely(0.1):
            kind = self.random.choice(["python", "numpy", "array", "tensor"])
        if self.rarely():
            shape = self.random.choice([(*shape, 1), (*shape, 1), (1, *shape), shape[1:], shape[::-1], (*shape, 2)])
        if shape and self.rarely(0.9 if kind in ("python", "numpy") else 0.4):
            container = OddList if self.rarely() else self.random.choice([list, tuple])
            return container(self.value(shape[1:], dtype, kind) for _ in range(shape[0]))
        if self.rarely(0.02):
            return self.random.choice([None, "1", b"1", Move.LEFT, OddFloat(1), {}, 1j, *WHOLE_EDGES[-12:]])
        array = self.array(shape, dtype)
        if kind == "tensor":
            return self.tensor(array)
        return array.tolist() if kind == "python" else array[()] if kind == "numpy" else self.laid_out(array)


@pytest.mark.parametrize("seed", range(4))
def test_random_values(seed, asked):
    values, trials = Values(seed), 5000
    choose = values.random.choice
    for _ in range(trials):
        shape, leading = (
            choose([(), (), (1,), (2,), (3,), (2, 3), (2, 1, 2), (31,)]),
            choose([(), (), (0,), (1,), (2,)]),
        )
        ones = choose([(), (), (1,), (1, 1)]) if not shape else ()
        form = form_of(choose(TYPES), shape, finite=values.rarely(0.3))
        assert_read_alike(form, values.value(leading + shape + ones), leading)
    assert 0.25 < asked["convert"] / trials - 1 < 0.75  # both ways were tried often


@pytest.mark.parametrize("target", ["?", "i8", "u8", "f2", "f4", "f8", "c8"])
def test_lists_that_numpy_would_give_a_common_type(target):
    signalling = numbers_of("f4")[-1]
    numbers = [True, 1, 1.0, 2**53 + 1, WHOLE_EDGES[-1], np.uint64(2**63 + 1), np.int8(1), signalling, 1j]
    makers = [lambda number: number, np.array, lambda number: torch.from_numpy(np.array(number))]
    items = [make(number) for make in makers for number in numbers] + [torch.ones((), requires_grad=True)]
    for pair in itertools.product(items, repeat=2):
        assert_read_alike(form_of(target, 2), list(pair))
        assert_read_alike(form_of(target, (1, 2)), [pair])


@pytest.mark.parametrize("target", ["u1", "f4"])
def test_large_values(target, asked):
    array = np.random.default_rng(0).integers(0, 200, (300, 400, 3)).astype("f4")
    tensor = torch.from_numpy(array)
    cases = [array, array.transpose(2, 0, 1), tensor, tensor.permute(1, 0, 2), tensor.bfloat16(), list(tensor)[:2]]
    for value in cases[: None if target == "f4" else -1]:
        assert_read_alike(form_of(target, (len(value), *value[0].shape)), value)
        assert asked.pop("convert") == 1
    assert_read_alike(form_of(target, array.shape), (tensor * 1j).conj().imag)


@pytest.mark.parametrize("size", [3, 100, 100_000])
@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_prepared_copy_does_not_follow_the_original(make, size):
    array = np.ones(size, "f4")
    prepared = form_of("f4", size).prepare({"x": make(array)}, "b", "add", (), True)
    array[:] = 2
    assert (prepared.arrays()[0] == 1).all()


@pytest.mark.parametrize("streams", [None, 1, 3])
def test_random_priorities_and_active_flags(manager, streams):
    tree, values, leading = sr.Prioritized(), Values(streams or 0), (streams,) if streams else ()
    buffer = manager.create("b", {"x": sr.Field("i8")}, capacity=8, priority=tree)
    writer, form, row = buffer.writer(streams=streams), form_of("i8"), {"x": np.ones(leading, "i8")}

    def by_python(priority):
        wide = conform_priority(priority, tree, buffer.address, "add", leading)
        return np.where(wide > 0, np.maximum(wide, 2.0**-149), 0).astype("f4").tobytes()

    for _ in range(1500):
        if (value := values.value(values.random.choice([(), (1,), leading, (*leading, 1)]))) is None:
            continue
        priorities = outcome(lambda value: prepare(writer, "add", row, priority=value).to_bytes()[1], value)
        assert priorities == outcome(by_python, value) or isinstance(value, dict | OddFloat), value
        flags = outcome(lambda value: prepare(writer, "add", row, active=value).to_bytes()[2], value)
        expected = outcome(form.convert, buffer.address, "add", native.ACTIVE_OPTION, value, leading, None)
        assert flags == (expected.tobytes() if isinstance(expected, np.ndarray) else expected), value


NUMBER = sr.Field("i8")
NESTED = {
    "obs": {"a": NUMBER, "pair": (NUMBER, {"priority": NUMBER, "deep": ((NUMBER,),)})},
    "wide": {f"key {place}": NUMBER for place in range(20)},
    "action": NUMBER,
    "active": NUMBER,
}


def random_row(node, chance):
    if isinstance(node, sr.Field):
        return chance.randrange(1000)
    if isinstance(node, tuple):
        parts = [random_row(part, chance) for part in node]
        odd = [parts[1:], [*parts, 1], np.array([1] * len(parts)), OddList(parts), Pair(parts[0], parts[-1]), {}]
        return chance.choice(odd if chance.random() < 0.05 else [parts, tuple(parts)])
    items = [(chance.choice([key, key.encode().decode()]), random_row(part, chance)) for key, part in node.items()]
    chance.shuffle(items)
    if chance.random() > 0.1:
        return chance.choice([dict, OrderedDict])(items)
    return chance.choice([
        dict(items[1:]), dict([*items, ("other", 1)]), dict([*items[1:], ("other", 1)]), OddDict(items),
        defaultdict(int, items[1:]), MappingProxyType(dict(items)), {np.str_(key): part for key, part in items},
    ])  # fmt: skip


def test_random_nestings(manager, asked):
    chance, form, trials = random.Random(0), Form(Schema(NESTED)), 3000
    buffer = manager.create("b", NESTED, capacity=8)
    writer, reader = buffer.writer(), buffer.reader()

    def by_core(row, keywords):
        batch = reader.read([writer.add(row, **keywords)])
        return [batch[leaf.name][0] for leaf in form.schema.leaves]

    for _ in range(trials):
        row = random_row(NESTED, chance)
        keywords = {key: row[key] for key in row if key != "active" and chance.random() < 0.3}
        if keywords and chance.random() < 0.9:
            row = {key: row[key] for key in row if key not in keywords}
        if chance.random() < 0.3:
            keywords["active"] = True
        assert outcome(by_core, row, keywords) == outcome(form.flatten, buffer.address, "add", row, keywords)
    assert 0.25 < asked["flatten"] / trials - 1 < 0.75


@pytest.mark.parametrize("target", TYPES)
def test_the_usual_values_need_no_python(manager, target, asked):
    fields = {"obs": {"v": sr.Field(target, (2, 3), next=True), "t": (sr.Field(target, next=True),)}}
    buffer = manager.create("b", fields, capacity=64, episodic=True, priority=sr.Prioritized())
    one, vector = buffer.writer(), buffer.writer(streams=4)
    makers = [
        lambda array: array,
        lambda array: array[()],
        lambda array: array.tolist(),
        lambda array: tuple(array) if array.ndim else array.reshape(1),
        lambda array: np.stack([array, array], -1)[..., 0],
        torch.from_numpy,
        lambda array: torch.from_numpy(np.stack([array, array], -1))[..., 0],
        lambda array: torch.from_numpy(array).float().requires_grad_(),
        lambda array: torch.from_numpy(array).bfloat16(),
        lambda array: list(torch.from_numpy(array).long()) if array.ndim else [array.item()],
    ]
    calls = [(one.add, ()), (one.extend, (5,)), (vector.add, (4,)), (vector.extend, (2, 4))]
    asked.clear()
    for source, make, (call, leading) in itertools.product(REALS, makers, calls):
        ones = make(np.ones(leading, source))
        obs = OrderedDict(t=[ones], v=make(np.ones((*leading, 2, 3), source)))
        ids = call({"next_obs": obs, "terminated": ones}, truncated=ones, obs=dict(obs), priority=ones, active=ones)
        assert not asked, (source, obs)
        assert (buffer.reader().read(np.ravel(ids))["next_obs/v"] == 1).all()


def test_containers_may_change_while_a_value_is_converted(manager):
    buffer = manager.create("b", {"first": sr.Field("i8"), "obs": {"v": sr.Field("f8", 999)}}, capacity=2)

    class Emptying:
        def __array__(self, dtype=None, copy=None):
            row["obs"].clear()
            row.clear()
            self.in_the_freed_memory = np.zeros(999)
            return np.array(5)

    row = {"first": Emptying(), "obs": {"v": np.ones(999)}}
    stored = buffer.reader().read([buffer.writer().add(row)])
    assert (stored["first"], stored["obs/v"].sum()) == (5, 999)


def test_a_list_may_shrink_while_its_tensors_are_read():
    class Shrinking(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            tensors.clear()
            return function(*arguments, **(keywords or {}))

    tensors = [torch.ones(2) for _ in range(3)]
    with Shrinking(), pytest.raises(sr.InvalidInput, match=r"got \(0,\)"):
        form_of("f4", (3, 2)).prepare({"x": tensors}, "b", "add", ())


def test_nothing_is_kept_of_stored_or_refused_rows(manager):
    fields = {"obs": {"a": sr.Field("f4", (2, 50)), "t": (sr.Field("f4", 20_000),)}, "last": sr.Field("u1")}
    writer = manager.create("b", fields, capacity=4, priority=sr.Prioritized()).writer()
    array, tensor, large, flag = np.ones(50), torch.ones(50), torch.ones(20_000), np.array(1)
    lists = [[array, array], [tensor, tensor], [tensor, array], np.ones((2, 50), "f4"), np.ones((50, 2)).T]
    rows = [{"obs": {"a": a, "t": (large,)}, "last": last} for a in lists for last in (flag, 1.0, Move.LEFT, 300)]
    rows += [{"obs": rows[0]["obs"]}, {**rows[0], "other": array}, MappingProxyType(rows[0])]

    def references_and_memory():
        for row, option in itertools.product(rows * 20, (flag, [flag], Move.LEFT, -1)):
            outcome(lambda row, option: writer.add(row, priority=option, active=flag), row, option)
            outcome(prepare, writer, "add", row, None, option)
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of the methods that the core calls
        watched = [array, tensor, large, flag, *lists, *rows, np.dtype("u1"), np.dtype("f4")]
        return [sys.getrefcount(each) for each in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (references, memory), (later_references, later_memory) = references_and_memory(), references_and_memory()
    finally:
        tracemalloc.stop()
    assert later_references == references
    assert later_memory - memory < 5000
