"""The same two episodes, as each library saves them, in every container."""

import itertools

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import describe_file, import_file
from tests.datasets.files import FLAT, lists_of
from tests.datasets.saving import SAVERS, imported, into_its_own, json_records, npz, steps_in, text, usual_buffer

# 0 -> 1 -> 2 -> 3 runs out of time, and 10 -> 11 -> 12 terminates.
WHOLE = [(0, 1, 5, 1, ""), (1, 2, 6, 2, ""), (2, 3, 7, 3, "cut"), (10, 4, 8, 11, ""), (11, 5, 9, 12, "T")]
NO_NEXT = [(0, 1, 5, 1, ""), (1, 2, 6, 2, "cut"), (10, 4, 8, 11, ""), (11, 5, 9, 11, "T")]
NO_FLAGS = [(0, 1, 5, 1, ""), (1, 2, 6, 2, "cut"), (10, 4, 8, 11, "cut")]
OBS, NEXT, ACTIONS, REWARDS = [0.0, 1, 2, 10, 11], [1.0, 2, 3, 11, 12], [1, 2, 3, 4, 5], [5.0, 6, 7, 8, 9]
TERMINATED, TRUNCATED, DONE, INDEX = [0, 0, 0, 0, 1], [0, 0, 1, 0, 0], [0, 0, 1, 0, 1], [7, 7, 7, 3, 3]
STEPS = {"obs": OBS, "actions": ACTIONS, "rewards": REWARDS}
EVERY_OBS = [0.0, 1, 2, 3, 10, 11, 12]
ON_TIME = {"observation": EVERY_OBS, "action": [1, 2, 3, 0, 4, 5, 0], "reward": [5.0, 6, 7, 0, 8, 9, 0]}
LATE_REWARD, LATE_ACTION = {"reward": [0.0, 5, 6, 7, 0, 8, 9]}, {"action": [0, 1, 2, 3, 0, 4, 5]}
FIRST = {"is_first": [1, 0, 0, 0, 1, 0, 0]}
MARKS = FIRST | {"is_last": [0, 0, 0, 1, 0, 0, 1], "is_terminal": [0, 0, 0, 0, 0, 0, 1]}
DISCOUNT = {"discount": [1, 1, 1, 1, 1, 1, 0]}
CASES = {
    "sb3": (STEPS | {"next_observations": NEXT, "dones": DONE, "timeouts": TRUNCATED}, None, WHOLE),
    "tianshou": (
        {"obs": OBS, "act": ACTIONS, "rew": REWARDS, "obs_next": NEXT}
        | {"done": DONE, "terminated": TERMINATED, "truncated": TRUNCATED},
        None,
        WHOLE,
    ),
    "old gym": (STEPS | {"obs_next": NEXT, "done": DONE, "info/TimeLimit.truncated": TRUNCATED}, None, WHOLE),
    "done and terminated": (STEPS | {"next_obs": NEXT, "done": DONE, "terminated": TERMINATED}, None, WHOLE),
    "rllib": (STEPS | {"new_obs": NEXT, "terminateds": TERMINATED, "eps_id": INDEX, "t": [0, 1, 2, 0, 1]}, None, WHOLE),
    "d4rl": (STEPS | {"terminals": TERMINATED, "timeouts": TRUNCATED}, None, NO_NEXT),
    "d4rl with dones": (STEPS | {"dones": DONE, "timeouts": TRUNCATED}, None, NO_NEXT),
    "starts": (STEPS | {"episode_starts": [1, 0, 0, 1, 0]}, None, NO_FLAGS),
    "index": (STEPS | {"Episode": INDEX}, None, NO_FLAGS),
    "lerobot": (
        {"observation.state": OBS, "action": ACTIONS, "next.reward": REWARDS, "next.done": TERMINATED}
        | {"episode_index": INDEX, "frame_index": [0, 1, 2, 0, 1], "timestamp": OBS},
        None,
        NO_NEXT,
    ),
    "rlds": (ON_TIME | MARKS | {"discount": [1, 1, 1, 0, 1, 0, 0]}, "rlds", WHOLE),
    "rlds by discount": (ON_TIME | FIRST | {"discount": [1, 1, 1, 0, 1, 0, 0]}, "rlds", WHOLE),
    "dreamer": (ON_TIME | LATE_REWARD | MARKS, "dreamer", WHOLE),
    "drq": (ON_TIME | LATE_REWARD | LATE_ACTION | FIRST | DISCOUNT, "drq", WHOLE),
    "dm_env": (ON_TIME | LATE_REWARD | LATE_ACTION | DISCOUNT | {"step_type": [0, 1, 1, 2, 0, 1, 2]}, "drq", WHOLE),
}
IMITATION = {"obs": EVERY_OBS, "acts": ACTIONS, "rews": REWARDS}


@pytest.fixture(params=["whole", "row by row"])
def _chunking(request):
    if request.param != "whole":
        request.getfixturevalue("tiny_chunks")


def own_steps(buffer):
    """Whatever the fields are called."""
    obs, action, reward = list(buffer.fields)[:3]
    return steps_in(buffer, (obs, action, reward, f"next_{obs}"))


@pytest.mark.usefixtures("_chunking")
@pytest.mark.parametrize("container", SAVERS)
@pytest.mark.parametrize("case", CASES)
def test_every_layout_reads_from_every_container(case, container, manager, tmp_path):
    columns, layout, expected = CASES[case]
    path = SAVERS[container](tmp_path / "steps", columns)
    assert imported(manager, path, layout=layout) == expected
    buffer = into_its_own(manager, path, episodic=True, layout=layout)
    names = [next(name for name in buffer.fields if word in name) for word in ("obs", "act", "rew")]
    assert steps_in(buffer, (*names, f"next_{names[0]}")) == expected


@pytest.mark.parametrize("container", SAVERS)
@pytest.mark.parametrize("case", CASES)
def test_a_file_for_each_episode(case, container, manager, tmp_path):
    columns, layout, expected = CASES[case]
    for number, rows in ((2, slice(None, 4 if layout else 3)), (10, slice(4 if layout else 3, None))):
        SAVERS[container](
            tmp_path / f"episode_{number}.{container}", {name: each[rows] for name, each in columns.items()}
        )
    assert imported(manager, tmp_path, layout=layout) == expected
    assert imported(manager, f"{tmp_path}/episode_*", layout=layout) == expected


@pytest.mark.parametrize("case", [case for case, (_, layout, _) in CASES.items() if layout])
def test_rows_of_arrivals_need_their_layout_named(case, manager, tmp_path):
    path, buffer = npz(tmp_path / "steps.npz", CASES[case][0]), usual_buffer(manager)
    for call in (lambda: import_file(buffer, path), lambda: describe_file(path, episodic=True)):
        with pytest.raises(sr.InvalidInput, match=r"several layouts.*--layout"):
            call()
    assert len(buffer) == 0
    assert describe_file(path).steps == 7


def test_one_episode_of_drq(manager, tmp_path):
    columns = {"observation": np.float32([0, 1, 2]), "action": [np.nan, 1, 2], "reward": np.float32([[0], [5], [6]])}
    path = npz(tmp_path / "e.npz", columns | {"discount": np.ones((3, 1), "float32")})
    assert imported(manager, path, layout="drq") == [(0, 1, 5, 1, ""), (1, 2, 6, 2, "cut")]
    with pytest.raises(sr.InvalidInput, match=r"nothing else tells.*--layout"):
        imported(manager, npz(path, columns))


@pytest.mark.parametrize("container", ["csv", "jsonl", "parquet"])
def test_a_reset_may_have_no_action_but_a_step_needs_one(container, manager, tmp_path):
    columns = {"obs": [0, 1, 2], "action": [None, 1, 2], "reward": [None, 5, 6.5], "discount": [None, 1, 0]}
    path = SAVERS[container](tmp_path / "e", columns)
    assert own_steps(into_its_own(manager, path, layout="drq")) == [(0, 1, 5, 1, ""), (1, 2, 6.5, 2, "T")]
    SAVERS[container](path, columns | {"action": [None, 1, None]})
    place = {"csv": "line 4, column 2", "jsonl": "line 3", "parquet": "row 2"}[container]
    with pytest.raises(sr.InvalidInput, match=f'{place}.*"action" is (empty|missing)'):
        imported(manager, path, layout="drq")


def test_all_that_dreamer_observes_has_a_next_value(manager, tmp_path):
    columns = ON_TIME | LATE_REWARD | MARKS
    columns["image"] = columns.pop("observation")
    buffer = into_its_own(manager, npz(tmp_path / "e.npz", columns), layout="dreamer")
    assert steps_in(buffer, ("image", "action", "reward", "next_image")) == WHOLE


@pytest.mark.usefixtures("_chunking")
@pytest.mark.parametrize("container", ["npz", "hdf5"])
@pytest.mark.parametrize(
    "marks",
    [
        {"indices": [3], "terminal": [False, True]},
        {"terminations": TERMINATED, "truncations": TRUNCATED},
        {"indices": [3], "terminations": TERMINATED},
    ],
)
def test_one_more_observation_than_actions(marks, container, manager, tmp_path):
    path = SAVERS[container](tmp_path / "steps", IMITATION | marks)
    assert imported(manager, path) == WHOLE
    assert steps_in(into_its_own(manager, path), ("obs", "acts", "rews", "next_obs")) == WHOLE


@pytest.mark.usefixtures("_chunking")
def test_episodes_of_every_short_length_with_one_more_observation(manager, tmp_path):
    for lengths in itertools.product([0, 1, 3], repeat=3):
        obs = [10 * episode + step for episode, length in enumerate(lengths) for step in range(length + 1)]
        acts = np.array([each for each in obs if each + 1 in obs], int)
        columns = {"obs": obs, "acts": acts, "rews": acts, "indices": np.cumsum(lengths)[:-1], "terminal": [1, 0, 1]}
        ends = {
            length - 1 + 10 * place: end
            for place, (length, end) in enumerate(zip(lengths, ["T", "cut", "T"], strict=True))
        }
        expected = [(each, each, each, each + 1, ends.get(each, "")) for each in acts]
        assert imported(manager, npz(tmp_path / "steps.npz", columns)) == expected


@pytest.mark.parametrize("container", ["jsonl", "parquet"])
def test_imitation_s_row_for_each_episode(container, manager, tmp_path):
    columns = {name: [each[: -2 - (name == "obs")], each[-2 - (name == "obs") :]] for name, each in IMITATION.items()}
    assert imported(manager, SAVERS[container](tmp_path / "steps", columns | {"terminal": [False, True]})) == WHOLE
    columns["obs"] = [[[each, each] for each in episode] for episode in columns["obs"]]
    buffer = into_its_own(manager, SAVERS[container](tmp_path / "steps", columns | {"terminal": [False, True]}))
    assert steps_in(buffer, ["next_obs"]) == [([step[3]] * 2, step[4]) for step in WHOLE]
    for reward in (1, [1]):  # one step each
        assert describe_file(
            SAVERS[container](tmp_path / "a", {"obs": [[0, 1]], "acts": [[2]], "rews": [reward]})
        ).fields["obs"].shape == (2,)


@pytest.mark.usefixtures("_chunking")
@pytest.mark.parametrize("container", ["csv", "jsonl", "parquet"])
def test_a_last_row_without_an_action(container, manager, tmp_path):
    steps = {"action": ACTIONS, "reward": REWARDS, "done": TERMINATED}
    columns = {"obs": EVERY_OBS} | {name: [*each[:3], None, *each[3:], None] for name, each in steps.items()}
    assert imported(manager, SAVERS[container](tmp_path / "steps", columns), layout="imitation") == WHOLE


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "2 episodes, but its flags or indices mark 1"),
        ({"indices": [9]}, "out of order"),
        ({"indices": [3], "rews": EVERY_OBS}, '"rews" has 7 rows for 5 steps'),
        ({"indices": [3], "terminal": [0, 2]}, 'row 1 of array "terminal"'),
    ],
)
def test_lengths_that_do_not_add_up(change, words, manager, tmp_path):
    with pytest.raises(sr.InvalidInput, match=words):
        imported(manager, npz(tmp_path / "steps.npz", IMITATION | change))


def test_stable_baselines_expert_file(manager, tmp_path, caplog):
    path = npz(tmp_path / "steps.npz", CASES["starts"][0] | {"episode_returns": [18, 17]})
    for columns in (None, {"episode_returns": None}):
        reader = into_its_own(manager, path, episodic=True, columns=columns).reader()
        assert reader.read(reader.ids()).info["step"].tolist() == [0, 1, 0]
    assert 'layout "d4rl", which left out 2 steps' in caplog.text


@pytest.mark.usefixtures("_chunking")
def test_every_run_of_flags_without_next_observations(manager, tmp_path):
    buffer, expected = usual_buffer(manager, capacity=1000), []
    for endings in itertools.product(["", "T", "cut"], repeat=4):
        flags = {"terminals": [each == "T" for each in endings], "timeouts": [each == "cut" for each in endings]}
        import_file(buffer, npz(tmp_path / "steps.npz", dict.fromkeys(STEPS, range(4)) | flags))
        kept = [t for t, ending in enumerate(endings) if ending == "T" or (not ending and t < 3)]
        expected += [(t, t, t, t + (not endings[t]), endings[t] or ("" if t + 1 in kept else "cut")) for t in kept]
    assert steps_in(buffer) == expected


def test_a_time_limit_is_not_terminal(manager, tmp_path):
    columns = CASES["sb3"][0]
    path = npz(tmp_path / "steps.npz", {name: np.float32(each)[:, None] for name, each in columns.items()})
    reader = into_its_own(manager, path).reader(sr.Transitions(gamma=0.5, reward="rewards"))
    assert reader.read(reader.ids())["discount"].tolist() == [0.5, 0.5, 0.5, 0.5, 0]
    steps = dict.fromkeys(["obs", "action", "reward", "next_obs"], sr.Field("float32"))
    for number, (endings, expected) in enumerate(
        [(["terminated", "truncated"], TERMINATED), (["done"], TERMINATED), (["dones", "timeouts"], DONE)]
    ):
        buffer = manager.create(f"flat_{number}", steps | dict.fromkeys(endings, sr.Field("bool")), capacity=9)
        import_file(buffer, path)
        assert lists_of(buffer)[endings[0]] == expected
    own_name = {**usual_buffer(manager).fields, "TimeLimit.truncated": sr.Field("bool")}
    buffer = manager.create("own_name", own_name, capacity=9, episodic=True)
    import_file(buffer, npz(path, STEPS | {"next_obs": NEXT, "done": DONE, "TimeLimit.truncated": TRUNCATED}))
    assert steps_in(buffer) == WHOLE


def test_stable_baselines3_s_axis_of_environments(manager, tmp_path):
    columns = {name: np.float32(each)[:, None] for name, each in CASES["sb3"][0].items()}
    columns |= {name: np.repeat(columns[name][..., None], 2, axis=2) for name in ("obs", "next_observations")}
    assert [step[0] for step in imported(manager, npz(tmp_path / "steps.npz", columns), 2)] == [
        [obs, obs] for obs in OBS
    ]


def test_a_step_may_terminate_at_its_time_limit(manager, tmp_path):
    path = npz(tmp_path / "steps.npz", STEPS | {"next_obs": NEXT, "terminals": TERMINATED, "timeouts": DONE})
    assert imported(manager, path) == WHOLE


@pytest.mark.parametrize("container", ["npz", "csv"])
@pytest.mark.parametrize(
    ("now", "then"),
    [
        ("obs", "obs_next"),
        ("observations", "next_obs"),
        ("obs", "new_obs"),
        ("state", "nextState"),
        ("Obs", "next_obs"),
        ("obs/arm", "obs_next/arm"),
        ("obs_0", "obs_next_0"),
        ("observation.state", "next.observation.state"),
        ("hidden", "hidden_next"),
    ],
)
def test_next_values_are_paired_by_any_usual_name(now, then, container, manager, tmp_path):
    columns = {now: OBS, then: NEXT, "reward": REWARDS, "terminated": TERMINATED, "truncated": TRUNCATED}
    buffer = into_its_own(manager, SAVERS[container](tmp_path / "steps", columns))
    reader = buffer.reader(sr.Transitions(n_step=2, gamma=0.5))
    (following,) = [each for name, each in reader.read(reader.ids())._leaves().items() if "next" in name.lower()]
    assert following.tolist() == [2, 3, 3, 12, 12]


def test_each_next_value_finds_its_own(manager, tmp_path, caplog):
    endings = {"terminated": TERMINATED, "truncated": TRUNCATED}
    columns = {"obs": OBS, "state": np.negative(OBS), "state_next": np.negative(NEXT), "obs_next": NEXT} | endings
    rows = lists_of(into_its_own(manager, npz(tmp_path / "steps.npz", columns)))
    assert (rows["next_obs"], rows["next_state"], caplog.text) == (NEXT, np.negative(NEXT).tolist(), "")
    describe_file(npz(tmp_path / "steps.npz", {"s": OBS, "next_obs": NEXT} | endings))
    assert "a draw of several steps will not move it" in caplog.text


def test_rows_that_fit_are_taken_as_they_are(manager, tmp_path):
    columns = STEPS | {"episode": range(5), "terminals": TERMINATED, "timeouts": TRUNCATED, "discount": [0] * 5}
    buffer = into_its_own(manager, npz(tmp_path / "steps.npz", columns))
    rows = lists_of(buffer)
    assert (rows["obs"], rows["episode"], rows["truncated"]) == (OBS, [0, 1, 2, 3, 4], TRUNCATED)
    assert "next_obs" not in rows
    foreign = {"acts": ACTIONS, "new_obs": NEXT, "obs_0": OBS, "obs_1": OBS, "terminateds": DONE, "truncateds": DONE}
    found = describe_file(text(tmp_path / "steps.csv", foreign))
    assert (list(found.fields), found.episodic) == (list(foreign), False)


def test_a_buffer_that_needs_no_next_observation_loses_no_step(manager, tmp_path):
    buffer = manager.create("b", dict.fromkeys(STEPS, sr.Field("float32")), capacity=9, episodic=True)
    assert import_file(buffer, npz(tmp_path / "steps.npz", CASES["index"][0])) == 5
    assert lists_of(buffer)["truncated"] == DONE


def test_a_flat_buffer_gets_next_observations_too(manager, tmp_path):
    path = npz(tmp_path / "steps.npz", CASES["d4rl"][0])
    buffer = manager.create("b", FLAT | dict.fromkeys(["obs", "next_obs"], sr.Field("float32")), capacity=9)
    import_file(buffer, path)
    rows = lists_of(buffer)
    assert (rows["obs"], rows["next_obs"], rows["done"]) == ([0, 1, 10, 11], [1, 2, 11, 11], [0, 0, 0, 1])
    own = into_its_own(manager, path, episodic=False, layout="d4rl")
    assert (own.episodic, own_steps(own)) == (False, NO_NEXT)


def test_interleaved_episodes_are_refused(manager, tmp_path):
    with pytest.raises(sr.InvalidInput, match=r"line 4, column 4: episode a comes again.*Sort"):
        imported(manager, text(tmp_path / "steps.csv", STEPS | {"episode": list("ababa")}))
    path = text(tmp_path / "steps.csv", STEPS | {"next_obs": NEXT, "episode": list("aabaa")})
    with pytest.raises(sr.InvalidInput, match=r"line 5, column 5: episode a comes again.*on_gap"):
        imported(manager, path)
    assert [step[-1] for step in imported(manager, path, on_gap="cut")] == ["", "cut", "cut", "", "cut"]


@pytest.mark.usefixtures("_chunking")
def test_joined_logs_may_number_their_finished_episodes_again(manager, tmp_path):
    columns = {name: values * 2 for name, values in (CASES["d4rl"][0] | {"episode": INDEX}).items()}
    assert imported(manager, text(tmp_path / "steps.csv", columns)) == NO_NEXT * 2


def test_an_index_is_read_as_people_write_it(manager, tmp_path):
    path = text(tmp_path / "steps.csv", STEPS | {"run": ["1", "1.0", " 1", "b", "b"]})
    assert imported(manager, path, columns={"run": "episode_index"}) == NO_FLAGS
    with pytest.raises(sr.InvalidInput, match=r"line 3, column 4.*names the episode"):
        imported(manager, text(path, STEPS | {"episode": ["1", "", "", "2", ""]}))


@pytest.mark.parametrize(("case", "goes_on"), [("sb3", 1), ("rllib", 1), ("starts", 1), ("lerobot", 1), ("index", 0)])
def test_an_episode_goes_on_in_the_next_file_only_if_that_shows(case, goes_on, manager, tmp_path):
    columns, _, expected = CASES[case]
    for number, rows in enumerate([slice(1), slice(1, None)]):
        npz(tmp_path / f"{number}.npz", {name: each[rows] for name, each in columns.items()})
    assert imported(manager, tmp_path) == (expected if goes_on else expected[1:])


def test_a_gap_is_allowed_only_between_files(manager, tmp_path):
    columns = STEPS | {"next_obs": NEXT, "done": TERMINATED}
    for number, rows in enumerate([slice(3), slice(3, None)]):
        npz(tmp_path / f"{number}.npz", {name: each[rows] for name, each in columns.items()})
    assert imported(manager, tmp_path) == WHOLE
    npz(tmp_path / "2.npz", columns)
    with pytest.raises(sr.InvalidInput, match=r'2\.npz, row 3 of array "obs": "obs" differs'):
        imported(manager, tmp_path)


def test_rlds_episodes_as_records(manager, tmp_path):
    columns = CASES["rlds"][0]
    steps = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    path = json_records(tmp_path / "e.json", [{"episode_id": "a", "steps": steps[:4]}, {"steps": steps[4:]}])
    assert imported(manager, path, layout="rlds") == WHOLE


def test_a_layout_that_cannot_apply(manager, tmp_path):
    path = npz(tmp_path / "e.npz", {"obs": OBS, "u": ACTIONS, "reward": REWARDS})
    with pytest.raises(sr.InvalidInput, match='moves "action"'):
        describe_file(path, layout="drq")
    with pytest.raises(sr.InvalidInput, match='"dreamer"'):
        describe_file(path, layout="dremer")
