import json
import os
import shutil
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces

import shm_replay as sr
from shm_replay.cli import main
from shm_replay.datasets import describe_file, export_file, import_file
from shm_replay.integrations.gymnasium import fields, record
from tests.datasets.episodes import (
    CHOICE,
    IMAGE,
    NESTED,
    VECTOR,
    Noise,
    bits,
    create,
    episode,
    episode_metadata,
    everything,
    steps_of,
)
from tests.datasets.files import EPISODIC, arrays_of, bits_of, buffer_for
from tests.effort import need

SOURCE, COPY = "tests/source-v0", "tests/copy-v0"
PLAIN = {"obs": sr.Field("float64", 2, next=True), "action": sr.Field("int64"), "reward": sr.Field("float64")}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "datasets"


@pytest.fixture
def plain(manager):
    return manager.create("plain", PLAIN, capacity=100, episodic=True)


def cli(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def imported(manager, path=SOURCE, name="made", **options):
    buffer = buffer_for(manager, describe_file(path, **options), name)
    import_file(buffer, path, **options)
    return buffer


def edit_metadata(root, **changes):
    path = root / SOURCE / "data" / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in metadata.items() if value is not None}))


def test_collected_images_make_the_round_trip_through_the_commands(root):
    need("jax")
    spec = gym.envs.registration.EnvSpec("Noise-v0", f"{Noise.__module__}:Noise", max_episode_steps=4)
    env = minari.DataCollector(gym.make(spec), record_infos=True, jpeg_encoding=False)
    for seed, options, actions in [(2**64 - 1, {"a": {"b": "c"}}, [1, 2, 0]), (None, None, [0]), (0, None, [3] * 4)]:
        env.reset(seed=seed, options=options)
        for action in actions:
            env.step(action)
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset(SOURCE, author={"a", "b"}, description="noise", requirements=["numpy"])
    env.close()

    assert f"--like {SOURCE}" in cli(f"import {SOURCE} noise.npz")
    assert cli(f"export noise.npz {COPY} --like {SOURCE}") == f"Exported 8 steps to {root / COPY}.\n"
    assert everything(COPY) == everything(SOURCE)
    assert isinstance(minari.load_dataset(COPY).recover_environment().unwrapped, Noise)
    assert set(minari.list_local_datasets()) == {SOURCE, COPY}

    steps, seeds = steps_of(SOURCE), [each["seed"] for each in episode_metadata(SOURCE)]
    shutil.rmtree(root / SOURCE)
    cli("export noise.npz alone-v1")
    assert (steps_of("alone-v1"), [each["seed"] for each in episode_metadata("alone-v1")]) == (steps, seeds)
    assert minari.load_dataset("alone-v1").observation_space == IMAGE


def nested_episodes():
    def infos(steps):
        return {"x": np.arange(steps + 1.0), "deep": {"0": np.full((steps + 1, 2, 3), steps, np.int16)}}

    return [
        episode(3, NESTED, (True, True), infos=infos(3), seed=5, options={"level": 2}),
        episode(1, NESTED, (False, True), infos=infos(1)),
        episode(2, NESTED, (False, False), infos=infos(2), seed=0),
        episode(1, NESTED, infos=infos(1), rewards=np.array([np.nan])),
    ]


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 22])
def test_every_space_and_ending(manager, caplog, monkeypatch, chunk_bytes):
    for module in ("table", "minari.creating", "spool"):
        monkeypatch.setattr(f"shm_replay.datasets.{module}.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("shm_replay.datasets.minari.creating._EPISODES_AT_ONCE", 3)
    buffer = imported(manager, create(nested_episodes(), NESTED))
    assert f"1 of the 4 episodes of {SOURCE} end with neither flag" in caplog.text
    assert f"1 of the 4 episodes of {SOURCE} have reset options" in caplog.text
    assert buffer.fields["obs"]["parts"][2] == {"at": sr.Field("float64", 2, next=True)}
    assert arrays_of(buffer)["truncated"].tolist() == [0, 0, 1, 1, 0, 1, 0]
    assert export_file(buffer, COPY, like=SOURCE) == 7
    assert everything(COPY) == everything(SOURCE)


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_arrow_gives_what_hdf5_gives(manager, data_format):
    need("pyarrow")
    episodes = nested_episodes()
    for jpeg in (False, True):
        names = [f"{kind}-v{jpeg:d}" for kind in ("hdf5", data_format)]
        for name in names:
            create(episodes, NESTED, name, data_format=name[:-3], jpeg_encoding=jpeg)
        ours, theirs = (imported(manager, name, name) for name in names)
        assert bits_of(ours) == bits_of(theirs)
    export_file(theirs, COPY, like=names[1])
    assert everything(COPY)[:2] == everything(names[0])[:2]


def test_jpeg_comes_in_as_minari_decodes_it_and_loses_no_more(manager):
    create([episode(3, IMAGE), episode(1, IMAGE)], IMAGE, jpeg_encoding=True)
    export_file(imported(manager), COPY, like=SOURCE)
    assert steps_of(COPY) == steps_of(SOURCE)


def test_equal_episodes_and_infos_for_each_step(manager, plain):
    first = episode(2, infos={"goal": np.array([4, 5])})
    create([type(first)(**vars(first) | {"seed": seed, "options": {"n": seed}}) for seed in (8, 9)])
    export_file(imported(manager), COPY, like=SOURCE)
    assert everything(COPY) == everything(SOURCE)
    import_file(plain, SOURCE, columns={"step_infos": None})
    export_file(plain, "seedless-v0", like=SOURCE)
    assert episode_metadata("seedless-v0") == episode_metadata(SOURCE)


def test_an_empty_dataset(manager):
    buffer = imported(manager, create([], NESTED))
    assert (len(buffer), buffer.fields["obs"]["pixels"].shape) == (0, IMAGE.shape)
    assert export_file(buffer, COPY, like=SOURCE) == export_file(buffer, "bare-v0") == 0
    assert everything(COPY) == everything(SOURCE)
    assert describe_file("bare-v0").fields == buffer.fields


def test_a_buffer_makes_the_round_trip(manager):
    schema = {
        "obs": {"pixels": sr.Field("uint8", (32, 32), next=True, compress="lz4")},
        "action": (sr.Field("int64"), sr.Field("bool", 2), sr.Field("float16")),
        "reward": sr.Field("float32", 2),
        "state": sr.Field("int8", next=True),
        "hidden": (sr.Field("complex64", 2), {"0": sr.Field("uint64")}),
        "infos": sr.Field("float32"),
        "priority": sr.Field("int32"),
    }
    settings = {"capacity": 50, "episodic": True, "priority": {"a": sr.Prioritized(), "b": sr.Prioritized()}}
    buffer, rng = manager.create("ours", schema, **settings), np.random.default_rng(0)
    pixels, ends = rng.integers(0, 256, (6, 32, 32)), np.arange(5) % 2 == 0
    row = {
        "obs": {"pixels": pixels[:-1]},
        "next_obs": {"pixels": pixels[1:]},
        "action": (np.arange(5) - 1, rng.random((5, 2)) < 0.5, rng.random(5)),
        "reward": rng.random((5, 2)),
        "state": np.arange(5),
        "next_state": np.arange(1, 6),
        "hidden": (rng.random((5, 2)) * 1j, {"0": np.full(5, 2**64 - 1, np.uint64)}),
        "infos": [1, 2, 3, np.nan, -0.0],
        "priority": np.arange(5),
        "terminated": ends,
        "truncated": np.zeros(5, bool),
    }
    buffer.writer().extend(row, priority={"a": [1, 2, 3, 4, 5], "b": [9, 8, 7, 6, 5]})
    export_file(buffer, COPY)
    dataset = minari.load_dataset(COPY)
    assert dataset.action_space[0] == spaces.Discrete(5, start=-1)
    assert dataset[1].infos["state"].tolist() == [1, 2, 3]
    assert dataset[1].infos["_priority"]["b"].tolist() == [8, 7, 0]
    again = imported(manager, COPY)
    assert bits_of(again) == bits_of(buffer)
    assert (list(again.fields["hidden"][1]), list(describe_file(COPY).priority)) == (["0"], ["a", "b"])

    export_file(buffer, "few-v0", columns=["state"])
    assert bits(minari.load_dataset("few-v0")[1].infos) == bits({"state": np.int8([1, 2, 3])})


def test_streams_are_untangled_and_broken_episodes_counted(manager, caplog):
    seeds = {"episode_seed": sr.Field("uint64"), "has_episode_seed": sr.Field("bool")}
    buffer = manager.create("two", PLAIN | seeds, capacity=10, episodic=True)
    writer = buffer.writer(streams=2)
    for step in range(6):
        obs = np.array([[0, step], [1, step]])
        rest = {"action": [0, 1], "reward": [0, 1], "episode_seed": [7, 7], "has_episode_seed": [True, True]}
        writer.add(obs=obs, next_obs=obs + np.array([0, 1]), terminated=[step == 2, 0], truncated=[0, 0], **rest)
    steps = export_file(buffer, COPY)
    found = list(minari.load_dataset(COPY).iterate_episodes())
    assert [each.observations.tolist() for each in found] == [
        [[0, 2], [0, 3]],
        [[1, 1], [1, 2], [1, 3], [1, 4], [1, 5]],
        [[0, 3], [0, 4], [0, 5]],
    ]
    assert [(each.terminations[-1], each.truncations[-1]) for each in found] == [(1, 0), (0, 1), (0, 1)]
    assert (steps, [each.get("seed") for each in episode_metadata(COPY)]) == (7, [None, None, 7])
    assert f"2 of the 3 episodes of {buffer.address} are unfinished" in caplog.text
    assert f"2 of the 3 episodes of {buffer.address} have lost their start" in caplog.text
    assert "were inferred" in caplog.text


def test_like_an_environment(manager, caplog, plain):
    env = gym.make("CartPole-v1")
    buffer = manager.create("cartpole", fields(env), capacity=50, episodic=True)
    with record(env, buffer) as recorded:
        recorded.reset(seed=0)
        recorded.step(0)
    cli(f"export {buffer.address} ./here-v0 --like CartPole-v1")
    export_file(buffer, Path("any name"), format="minari", like=env)
    for folder in ("here-v0", "any name"):
        dataset = minari.MinariDataset(f"{folder}/data")
        assert (dataset.observation_space, dataset.action_space) == (env.observation_space, env.action_space)
        assert (dataset.spec.env_spec.id, dataset.spec.version, dataset.total_steps) == ("CartPole-v1", 0, 1)
    assert not caplog.text
    assert "has a Box space of shape (3,)" in cli(f"export {buffer.address} {COPY} --like Pendulum-v1", 1)
    assert "neither a Minari dataset" in cli(f"export {buffer.address} {COPY} --like Nothing-v1", 1)
    assert "option of Minari" in cli(f"export {buffer.address} steps.npz --like CartPole-v1", 1)
    import_file(plain, create([episode(2)]))
    export_file(plain, COPY, like="MountainCar-v0")
    assert "outside the spaces" in caplog.text


def test_into_a_live_buffer_by_any_name(plain, root, caplog):
    create([episode(2, seed=1, infos={"x": np.arange(3), "y": np.arange(3)})])
    assert "--map infos=-" in cli(f"import {SOURCE} {plain.address}", 1)
    for path in (SOURCE, root / SOURCE, root / SOURCE / "data"):
        cli(f"import {path} {plain.address} --map infos=-")
    assert "have a seed, which is left out" in caplog.text
    source = minari.load_dataset(SOURCE)[0]
    assert bits(arrays_of(plain)["next_obs"]) == bits(np.tile(source.observations[1:], (3, 1)))
    found = describe_file(SOURCE, columns={"infos": None, "infos/x": "x", "obs": "state"}, episodic=False)
    assert {"state", "next_state", "x", "next_x"} <= set(found.fields)
    assert not {"obs", "infos", "next_infos"} & set(found.fields)
    assert "minari download tests/other-v0" in cli("import tests/other-v0 new.npz", 1)


def test_types_that_differ_between_episodes_are_widened(manager):
    create([episode(1, rewards=[3]), episode(1, rewards=[0.1])])
    assert arrays_of(imported(manager))["reward"].tolist() == [3, 0.1]


def test_a_flag_before_the_end_splits_the_episode(manager, caplog):
    create([episode(3, terminations=np.array([True, False, True]), seed=4)])
    export_file(imported(manager), COPY)
    assert "stored as several" in caplog.text
    assert [(each["total_steps"][2][0], each.get("seed")) for each in episode_metadata(COPY)] == [(1, 4), (2, None)]


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ({"bad": np.zeros((3, 1))}, {"bad": np.zeros((3, 2))}, "has shape"),
        ({"bad": np.zeros(3)}, {"bad": np.zeros(7)}, "has shape"),
        ({"bad": 1}, {"bad": 1}, "has shape"),
        ({"bad": np.zeros(3)}, {}, "is not in every episode"),
        ({}, {"bad": np.zeros(3)}, "is not in every episode"),
        ({"bad": np.full(3, 2**60 + 1)}, {"bad": np.zeros(3)}, "has both floats and integers"),
    ],
)
def test_infos_that_cannot_be_stored_are_refused_by_name(manager, first, second, problem):
    create([episode(2, infos=infos | {"good": np.arange(3)}) for infos in (first, second)])
    with pytest.raises(sr.InvalidInput, match=f'"infos/bad" {problem}.*--map infos/bad=-'):
        describe_file(SOURCE)
    assert arrays_of(imported(manager, columns={"infos/bad": None}))["next_infos/good"].tolist() == [1, 2, 1, 2]


def test_text_makes_the_round_trip():
    space = spaces.Dict(mission=spaces.Text(5, charset="07é=a"), at=VECTOR)
    create([episode(steps, space, infos={"said": ["007", "", "é"][: steps + 1]}) for steps in (2, 1)], space)
    assert "obs/mission: Field('text', next=True)" in cli(f"import {SOURCE} new.npz")
    cli(f"export new.npz {COPY} --like {SOURCE}")
    for copy, source in zip(minari.load_dataset(COPY), minari.load_dataset(SOURCE), strict=True):
        assert copy.observations["mission"] == source.observations["mission"]
        assert list(copy.infos["said"]) == list(source.infos["said"])


def test_a_text_space_can_be_left_out():
    space = spaces.Dict(mission=spaces.Text(5), at=VECTOR)
    create([episode(2, space, options={"level": 3})], space)
    cli(f"import {SOURCE} new.npz --map obs/mission=-")
    cli(f"export new.npz {COPY} --like {SOURCE}")
    copy = minari.load_dataset(COPY)
    assert (copy.observation_space, copy.action_space) == (spaces.Dict(at=VECTOR), CHOICE)
    assert episode_metadata(COPY) == episode_metadata(SOURCE)


def replace_array(file, name, values):
    with h5py.File(file, "a") as opened:
        del opened[name]
        if values is not None:
            opened[name] = values


@pytest.mark.parametrize(
    "damage",
    [
        lambda root, file: os.truncate(file, file.stat().st_size // 2),
        lambda root, file: file.unlink(),
        lambda root, file: file.with_name("metadata.json").write_text("{"),
        lambda root, file: edit_metadata(root, total_episodes=1),
        lambda root, file: edit_metadata(root, total_episodes=3),
        lambda root, file: edit_metadata(root, total_episodes="2"),
        lambda root, file: edit_metadata(root, action_space='{"type": "Graph"}'),
        lambda root, file: edit_metadata(root, shm_replay=[]),
        lambda root, file: replace_array(file, "episode_1/actions", None),
        lambda root, file: replace_array(file, "episode_1/observations", np.zeros((2, 2))),
        lambda root, file: replace_array(file, "episode_1/observations", np.zeros((3, 5))),
        lambda root, file: replace_array(file, "episode_1/terminations", [0, 2]),
    ],
)
def test_a_damaged_dataset_imports_nothing(plain, root, damage):
    create([episode(2), episode(2)])
    damage(root, root / SOURCE / "data" / "main_data.hdf5")
    with pytest.raises(sr.Damaged, match=SOURCE):
        import_file(plain, SOURCE)
    assert len(plain) == 0


def test_a_bad_value_is_named_by_episode_and_step(plain):
    create([episode(2), episode(3, actions=np.array([3, 4, 4.5]))])
    with pytest.raises(sr.InvalidInput, match='episode 1, step 2: "action" is int64'):
        import_file(plain, SOURCE)
    assert len(plain) == 0


def test_nothing_that_the_metadata_names_is_imported(manager, root, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    create([episode(1)])
    edit_metadata(root, env_spec=gym.envs.registration.EnvSpec("Named-v0", "named:Env").to_json())
    export_file(imported(manager), COPY, like=SOURCE)
    assert minari.load_dataset(COPY).env_spec.entry_point == "named:Env"
    edit_metadata(root, action_space=None)
    with pytest.raises(sr.InvalidInput, match="does not list its spaces"):
        describe_file(SOURCE)
    assert not os.path.exists("imported")


def test_an_export_replaces_nothing_and_leaves_no_half(plain, root, monkeypatch):
    import_file(plain, create([episode(2)]))
    before = everything(SOURCE)
    assert "exists already" in cli(f"export {plain.address} {SOURCE}", 1)
    assert everything(SOURCE) == before

    def fail(*_):
        raise OSError(28, "full")

    (root / "tests" / ".copy-v0.0123abcd.partial" / "data").mkdir(parents=True)  # of a killed export
    monkeypatch.setattr("minari.dataset._storages.hdf5_storage.HDF5Storage.update_episode_metadata", fail)
    with pytest.raises(sr.NoSpace, match="was not written"):
        export_file(plain, COPY)
    assert [path.name for path in (root / "tests").iterdir() if path.is_dir()] == ["source-v0"]


def test_a_full_disk_is_found_before_hdf5_meets_it(plain, root, monkeypatch):
    import_file(plain, create([episode(2)]))
    usage = shutil.disk_usage(root)._replace(free=(root / SOURCE / "data" / "main_data.hdf5").stat().st_size - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(sr.NoSpace, match="was not written"):
        export_file(plain, COPY)
    assert not (root / COPY).exists()


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"obs": EPISODIC["obs"], "reward": EPISODIC["reward"]}, 'needs a field "action"'),
        (EPISODIC | {"obs": sr.Field("float32")}, "next=True"),
        (EPISODIC | {"obs": sr.Field("float32"), "next_obs": sr.Field("int8")}, "of its type and shape"),
        (EPISODIC | {"reward": {"a": sr.Field("float32")}}, "nests them"),
        (EPISODIC | {"action": sr.Field("complex64")}, "is complex"),
        (EPISODIC | {"action": {"a/b": sr.Field("int8")}}, "cannot store the keys"),
        (EPISODIC | {"x": sr.Field("int8"), "infos": {"x": EPISODIC["obs"]}}, "take the place"),
    ],
)
def test_buffers_that_minari_cannot_hold(manager, root, schema, problem):
    with pytest.raises(sr.InvalidInput, match=problem):
        export_file(manager.create("odd", schema, capacity=9, episodic=True), COPY)
    assert not root.exists()


def test_next_observations_may_be_a_field_if_they_leave_no_gap(manager, root):
    part = {"at": sr.Field("float32")}
    buffer = manager.create("twice", PLAIN | {"obs": part, "next_obs": part}, capacity=9, episodic=True)
    writer, rest = buffer.writer(), {"action": [0, 1, 0], "reward": [1, 2, 3], "truncated": [0, 0, 0]}
    writer.extend(obs={"at": [1, np.nan, 7]}, next_obs={"at": [np.nan, 3, 8]}, terminated=[0, 1, 1], **rest)
    assert export_file(buffer, COPY) == 3
    first, second = minari.load_dataset(COPY)
    np.testing.assert_array_equal(first.observations["at"], [1, np.nan, 3])
    assert second.observations["at"].tolist() == [7, 8]
    assert not second.infos
    writer.extend(obs={"at": [1, 2, 3]}, next_obs={"at": [2, 4, 5]}, terminated=[0, 0, 1], **rest)
    with pytest.raises(sr.InvalidInput, match='"obs/at" differs from the previous step'):
        export_file(buffer, "tests/gap-v0")
    assert not (root / "tests/gap-v0").exists()


def test_a_dataset_in_the_place_of_a_run_is_recognised(manager, root):
    create(nested_episodes(), NESTED)
    for line in ("show {}", "tail {}", "check {}", "plot {} out.png", "export {} out.npz"):
        for source in (SOURCE, root / SOURCE):
            assert f"`shm-replay import {source} new.npz`" in cli(line.format(source), 1)
    assert "use `shm-replay export`" in cli(f"import {SOURCE} {COPY}", 1)
    shutil.copytree(root / SOURCE, root / manager.name / "live-v0")
    assert "capacity 9" in cli(f"show {manager.create('live-v0', PLAIN, capacity=9, episodic=True).address}")


def test_a_flat_buffer_is_refused(flat):
    with pytest.raises(sr.InvalidInput, match="not episodic"):
        export_file(flat, COPY)


def test_memory_does_not_grow_with_the_dataset(manager, monkeypatch):
    monkeypatch.setattr("shm_replay.datasets.spool.CHUNK_BYTES", 1 << 18)
    space = spaces.Box(0, 255, (50, 40), np.uint8)
    create([episode(199, observations=np.full((200, 50, 40), n, np.uint8)) for n in range(40)], space)
    buffer = buffer_for(manager, describe_file(SOURCE))
    tracemalloc.start()
    try:
        import_file(buffer, SOURCE)
        export_file(buffer, COPY, like=SOURCE)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40 * 200 * 50 * 40 / 3


def test_a_missing_library_says_what_to_install(plain, root, request):
    create([episode(1)])
    script = f"""
import sys
from shm_replay.datasets import describe_file, export_file
def attempt(missing, call, *arguments):
    sys.modules[missing] = None
    try:
        call(*arguments)
    except ModuleNotFoundError as error:
        print(error)
    del sys.modules[missing]
attempt("minari", export_file, "{plain.address}", "{COPY}")
for missing in ("minari", "h5py", "PIL", "pyarrow"):
    attempt(missing, describe_file, "{SOURCE}")
"""
    edit_metadata(root, data_format="arrow")
    output = subprocess.check_output([sys.executable, "-c", script], cwd=request.config.rootpath, text=True, timeout=60)
    *lines, last = output.splitlines()
    assert ['pip install "minari[hdf5]" pillow' in line for line in lines] == [True] * 4
    assert "pip install pyarrow" in last
