"""Values of any length in data files, and in the commands that look at them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import shm_replay as sr
from shm_replay.cli import main
from shm_replay.datasets import describe_file, export_file, import_file
from tests.datasets.files import buffer_for
from tests.datasets.saving import SAVERS, into_its_own

WORDS = ["007", "", '=é,\n"😀', "nan", "true "]
FIELDS = {"word": sr.Field("text", next=True), "blob": sr.Field("bytes"), "nodes": sr.Field("float32", (None, 2))}
ROWS = {
    "word": WORDS[:-1],
    "next_word": WORDS[1:],
    "blob": [b"", b"\xff\0", b"a", b"\0"],
    "nodes": [[], [[1, 2]], [[0.5, 4], [5, 6]], []],
    "terminated": [False, False, False, True],
    "truncated": [False] * 4,
}


def lists_in(buffer):
    rows = sr.Inspector(buffer).rows()
    return {name: [each.tolist() if isinstance(each, np.ndarray) else each for each in rows[name]] for name in ROWS}


@pytest.fixture
def buffer(manager):
    buffer = manager.create("b", FIELDS, capacity=9, episodic=True, consumers=["score"])
    buffer.writer().extend(ROWS)
    return buffer


@pytest.mark.parametrize("container", ["npz", "parquet"])
def test_files_that_have_types(manager, buffer, tmp_path, container):
    path = tmp_path / f"steps.{container}"
    export_file(buffer, path) if container == "npz" else SAVERS[container](path, ROWS)
    declared = manager.create("declared", FIELDS, capacity=9, episodic=True)
    for copy in (declared, buffer_for(manager, describe_file(path), "described")):
        import_file(copy, path)
        assert lists_in(copy) == ROWS


@pytest.mark.parametrize("container", ["jsonl", "hdf5"])
def test_strings_and_lists_of_other_files(manager, tmp_path, container):
    import h5py

    columns, path = {"word": WORDS, "tokens": [[], [1], [2, 3], [], [4]]}, tmp_path / "steps"
    if container == "jsonl":
        SAVERS[container](path, columns)
    else:
        with h5py.File(path, "w") as file:
            file["word"], tokens = WORDS, file.create_dataset("tokens", 5, h5py.vlen_dtype(np.int64))
            for at, each in enumerate(columns["tokens"]):
                tokens[at] = np.array(each, np.int64)
    rows = sr.Inspector(into_its_own(manager, path)).rows()
    assert {"word": rows["word"].tolist(), "tokens": [each.tolist() for each in rows["tokens"]]} == columns


def test_a_file_may_have_only_empty_lists(manager, tmp_path):
    buffer = manager.create("b", {"t": sr.Field("int32", (None,)), "x": sr.Field("int8")}, capacity=9)
    for name, lists in (("1.jsonl", [[], []]), ("2.jsonl", [[1], [2, 3]])):
        SAVERS["jsonl"](tmp_path / name, {"t": lists, "x": [0, 1]})
    for path in (tmp_path / "1.jsonl", tmp_path):
        import_file(buffer, path)
    assert sr.Inspector(buffer).rows()["t"].lengths.tolist() == [0, 0, 0, 0, 1, 2]


@pytest.mark.parametrize("words", [["a\0", "b"], ["x" * 10**5, *[""] * 999]], ids=["a NUL", "one long"])
def test_an_npz_keeps_text_that_numpy_would_not(manager, tmp_path, words):
    first, second = (manager.create(name, {"word": sr.Field("text")}, capacity=1000) for name in "ab")
    first.writer().extend(word=words)
    export_file(first, tmp_path / "steps.npz")
    import_file(second, tmp_path / "steps.npz")
    assert sr.Inspector(second).rows()["word"].tolist() == words
    assert (tmp_path / "steps.npz").stat().st_size < 200_000


def test_delimited_text_is_refused_before_a_file_is_made(buffer, tmp_path):
    with pytest.raises(sr.InvalidInput, match="any length"):
        export_file(buffer, tmp_path / "steps.tsv")
    assert not list(tmp_path.iterdir())


def test_the_commands_keep_text_as_text(buffer):
    def printed(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    rows = [json.loads(line)["fields"] for line in printed("tail", buffer.address, "--json").splitlines()]
    assert [(row["word"], row["nodes"]) for row in rows] == list(zip(ROWS["word"], ROWS["nodes"], strict=True))
    assert "'007'" in printed("tail", buffer.address)
    assert "score" in printed("show", buffer.address)
    assert "score" in printed("top", buffer.address.split("/")[0], "--once")
