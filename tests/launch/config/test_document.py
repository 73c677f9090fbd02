"""Reading YAML as people type and save it, and refusing the rest by line."""

import codecs
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shm_replay.launch.config.document import read_file, read_text
from shm_replay.launch.config.overrides import apply_overrides
from shm_replay.launch.config.problems import ConfigError
from tests.effort import cases

CLEAN = "name: caf\u00e9\nstop:\n  seconds: 5\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path).plain()

    return read


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e6", 1_000_000),
        ("2.5E+5", 250_000),
        ("1_000_000", 1_000_000),
        ("1e-4", 0.0001),
        ("1e300", 1e300),
        ("1.0", 1.0),
        (".5", 0.5),
        ("-3", -3),
        ("010", 10),
        ("0x10", 16),
        ("9007199254740993", 2**53 + 1),
        ("'1e6'", "1e6"),
        ("!!str 5", "5"),
        ("1:30", "1:30"),
        ("2024-13-45", "2024-13-45"),
        ("None", None),
        ("yes", True),
        ("FALSE", False),
    ],
)
def test_scalars(read, text, value):
    got = read(f"key: {text}")["key"]
    assert (got, type(got)) == (value, type(value))


def apply_override(root, override):
    return apply_overrides(root, [override])[0]


def test_keys_are_always_text(read):
    assert read("on: 1\n0: 2\nnull: 3") == {"on": 1, "0": 2, "null": 3}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        "# r\u00e9glages\n".encode("cp1252") + CLEAN.encode(),
        f"---\n{CLEAN}---\n".encode(),
    ],
    ids=range(9),
)
def test_saved_forms_read_as_the_clean_one(read, content):
    assert read(content) == {"name": "caf\u00e9", "stop": {"seconds": 5}}


def test_aliases_and_merges(read):
    assert read("a: &a {x: 1, y: 2}\nb: *a\nc: {y: 3, <<: *a}") == {
        "a": {"x": 1, "y": 2},
        "b": {"x": 1, "y": 2},
        "c": {"x": 1, "y": 3},
    }


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3", 3, "c.yaml:1. Remove one"),
        ("a:\n\tb: 1", 2, "a tab"),
        ("a:\n\u00a0\u00a0b: 1", 2, "no-break"),
        ("a: \u201cx\u201d", 1, "curly quote"),
        ("a: 1\nb: {steps: 1,000}", 2, "100_000"),
        ("a: {shape: (84,84)}", 1, "[84, 84]"),
        ("a: {seconds:5}", 1, '"seconds: 5"'),
        ("a: [1, 2\nb: 3\nc: 4", 1, "bracket"),
        ("a: 1\nb: 'open\nc: 2", 2, "Close the quote"),
        ("a: 1\nb:2\nc: 3", 2, "space after the colon"),
        ("a:\n    b: 1\n  c: 2", 3, "indentation"),
        ('a: "C:\\qa"', 1, "single quotes"),
        ('a: "\\U99999999"', 1, "escape"),
        ("a: 1\n---\nb: 2", 2, "second document"),
        ("a: !!python/object/apply:os.getpid []", 1, "tag"),
        ("```yaml\na: 1\n```", 1, "Markdown"),
        ("a: @b", 1, "in quotes"),
        ("a: *missing", 1, "Define &missing"),
        ("a: &a [*a]", 1, "refers to itself"),
        ("a: {<<: 1}", 1, "merges mappings"),
        ("[a]: 1", 1, "a key must be a name"),
        (b"a: 1\nb: caf\xe9", 2, "UTF-8"),
        (b"a: 1\n\x1b[2J", 2, "control character"),
    ],
)
def test_faults_name_the_line_and_the_remedy(read, content, line, words):
    with pytest.raises(ConfigError, match=rf"^\S*c\.yaml:{line}: .*{re.escape(words)}"):
        read(content)


def chain(link, length):
    return "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} {link.replace('@', f'*a{i}')}\n" for i in range(length))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("#" * 1_000_001, "at most 1 MB"),
        ("[" * 100_000, "32 levels"),
        (chain("[@]", 40), "32 levels"),
        (chain("[@, @, @, @, @, @, @, @, @]", 12), "20,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", "4 MB"),
    ],
    ids=["large", "deep", "deep by aliases", "wide by aliases", "long by aliases"],
)
def test_limits(read, content, words):
    with pytest.raises(ConfigError, match=words):
        read(content)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ConfigError, match="no such file"):
        read_file(tmp_path / "none.yaml")
    (tmp_path / "mine.yaml").touch()
    with pytest.raises(ConfigError, match=r"folder.*mine\.yaml"):
        read_file(tmp_path)


@settings(max_examples=cases(500), derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"a1e.:-[]{},'\"\\#|>?!%\t\n ", ": ", "&a ", "*a", "<<", "---"])).map("".join))
def test_any_text_is_read_or_refused(text):
    try:
        read_text(text, "text").plain()
    except ConfigError as error:
        message = str(error)
    else:
        return
    assert message.startswith("text: ")


def overridden(text, *overrides):
    root = read_text(text, "file")
    for override in overrides:
        root = apply_override(root, override)
    return root.plain()


def test_overrides_replace_add_and_index():
    got = overridden("a: {b: 1}\nl: [{n: 1}, {n: 2}]", "a.b=2e5", "x.y=[1, 2]", "l.0.n=k=v", "l[1].n=")
    assert got == {"a": {"b": 200_000}, "l": [{"n": "k=v"}, {"n": None}], "x": {"y": [1, 2]}}


def test_an_override_changes_one_use_of_an_alias():
    assert overridden("a: &a {n: 1}\nb: *a", "b.n=2") == {"a": {"n": 1}, "b": {"n": 2}}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("n", "KEY=VALUE"),
        ("a..b=1", "KEY=VALUE"),
        ("l.1.n=1", "l.0.n"),
        ("l.n=1", "l.0.n"),
        ("n.m=1", 'no key "m"'),
        ("n=[1", "not valid YAML"),
    ],
)
def test_bad_overrides(override, words):
    with pytest.raises(ConfigError, match=rf"^--set {re.escape(override)}: .*{re.escape(words)}"):
        overridden("n: 1\nl: [{n: 1}]", override)
