"""Text as people save it reads as the clean file, or is refused by line and column."""

import re

import pytest

import shm_replay as sr
from shm_replay.datasets import describe_file, import_file
from tests.datasets.files import CLEAN, FLAT, ROWS, lists_of, saved

HEADER = "obs\taction\treward\tnext_obs\tdone\tweight\n"


def vectors(form):
    return re.sub(r"([\d.]+),([\d.]+)", form, CLEAN)


def lines(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def backwards(line):
    return "\t".join(reversed(line.split("\t")))


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "utf-16": (HEADER + CLEAN).encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1 title": ("Données\n" + CLEAN).encode("latin-1"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\t\t\t\t\t\n\n"),
    "header": HEADER + CLEAN,
    "typed header": "Observation\tAction\tReward (points)\tNext Obs\tDONE\tPriority\n" + CLEAN,
    "header in another order": lines(backwards, HEADER + CLEAN),
    "savetxt header": "# " + lines(backwards, HEADER + CLEAN),
    "header with commas": "weight, done, next obs, reward, action, obs\n" + lines(backwards),
    "header with spaces": "weight done next obs reward action obs\n" + lines(backwards),
    "title": "CartPole run 3, saved 2024-05-01\n\n" + CLEAN,
    "padded title": "Results\t\t\t\t\t\nBy\tAda\n" + HEADER + CLEAN,
    "comments": "# 3 steps\n" + CLEAN.replace("\n", "\n# note\n"),
    "fenced": f"```tsv\n{CLEAN}```\n",
    "joined files": HEADER + CLEAN.replace("\n", "\n\ufeff" + HEADER, 1),
    "pandas index": "\t" + HEADER + lines(lambda line: "7\t" + line),
    "spaces": CLEAN.replace("\t", " \t\xa0").replace(",", " , "),
    "trailing tabs": lines(lambda line: line + "\t\t"),
    "empty first column": lines(lambda line: "\t" + line, HEADER + CLEAN),
    "lined up": CLEAN.replace("\t", "\t\t"),
    "spaces for tabs": CLEAN.replace("\t", "    ").replace(",", ", "),
    "semicolons": vectors(r"[\1,\2]").replace("\t", ";"),
    "csv": (HEADER + vectors(r'"\1,\2"')).replace("\t", ","),
    "brackets": vectors(r"[\1, \2]"),
    "parentheses": vectors(r"(\1, \2,)"),
    "numpy print": vectors(r"[ \1  \2]"),
    "numpy repr": vectors(r"array([\1, \2], dtype=float32)").replace("0.5", "np.float32(0.5)"),
    "quotes": lines(lambda line: '"' + line.replace("\t", '"\t"') + '"'),
    "TRUE": CLEAN.upper(),
    "0.0 and 1.0": CLEAN.replace("False", "0.0").replace("True", "1.0"),
    "spellings": CLEAN.replace("-", "\u2212").replace("0.5", "+5E-1").replace("0.25", ".25"),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_as_the_clean_file(name, flat, tmp_path):
    path = saved(tmp_path, SAME[name])
    assert import_file(flat, path) == 3
    assert lists_of(flat) == ROWS
    assert describe_file(path).fields == FLAT


GOOD = ["1,2", "0.5", "1", "3,4", "False", "2"]


@pytest.mark.parametrize("line", [1, 4])
@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        (1, "1,2,3", "needs 2 numbers, but the file has 3"),
        (1, "1,,2", "lacks a number"),
        (1, "[1,2", "cut short"),
        (1, "[1,2)", "do not match"),
        (1, "0,5 1,5", "mixes commas and spaces"),
        (1, "1,000", "one number or several"),
        (1, "[[1],[2]]", r"shape \(2, 1\)"),
        (1, "#N/A", "'#N/A'"),
        (1, "oops", "'oops'"),
        (2, "0,5", "decimals with a point"),
        (2, "", "empty"),
        (2, "(1.5)", "negative number"),
        (2, "1_0", "'1_0'"),
        (3, "1e39", "infinite"),
        (3, "1e999", "infinite"),
        (3, "50%", "'50%'"),
        (5, "2", "holds 0 to 1"),
        (5, "0.5", "True, False, 1 or 0"),
        (5, "maybe", "True, False, 1 or 0"),
        (6, "-1", "negative"),
        (6, "nan", "finite"),
        (6, "1e300", "at most"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_imported(line, column, cell, words, flat, tmp_path):
    bad = "\t".join([*GOOD[: column - 1], cell, *GOOD[column:]]) + "\n"
    path = saved(tmp_path, bad + CLEAN if line == 1 else CLEAN + bad)
    with pytest.raises(sr.InvalidInput, match=f"line {line}, column {column}: .*{words}"):
        import_file(flat, path)
    assert len(flat) == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN + "1,2\t0.5\n", "line 4, column 3: the line has 2 columns"),
        ("1,2\t0.5\n" + CLEAN, "line 1, column 3"),
        (CLEAN + "\t".join([*GOOD, "9"]), "line 4, column 7"),
        (CLEAN + "Total\n", "line 4"),
        ("\r\n\r\n" + HEADER + CLEAN.replace("True", "Treu") + "short\n", "line 5, column 5"),
        ("x\tx\tx\tx\tx\t1\n" + CLEAN, "line 1, column 1"),
        (CLEAN.replace("\t", ","), "8 columns between commas"),
        (HEADER.replace("\tweight", "") + CLEAN, "5 are in the header"),
        (HEADER.replace("reward", "rewrad") + CLEAN, 'Did you mean "reward"'),
        (HEADER.replace("reward", "obs") + CLEAN, "would both be"),
        ("", "empty"),
        (HEADER, "no transitions"),
        (b"\x80\x04abc", "pickle"),
        (b"\x1f\x8babc", "gzip"),
        (b"ab\0c", "neither"),
    ],
)
def test_a_bad_file(content, words, flat, tmp_path):
    with pytest.raises(sr.InvalidInput, match=words):
        import_file(flat, saved(tmp_path, content))
    assert len(flat) == 0


@pytest.mark.parametrize("content", [CLEAN.replace("\t1\t", "\t1,5\t"), CLEAN.replace("\t", ";")])
def test_a_possible_decimal_comma_is_not_taken_for_a_vector(content, tmp_path):
    with pytest.raises(sr.InvalidInput, match=r"line 1, column \d: .* one number or several"):
        describe_file(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("cells", "field"),
    [
        (["1", "-2"], sr.Field("int64")),
        (["1", "0.1"], sr.Field("float32")),
        (["1", "0.1234567890123"], sr.Field("float64")),
        (["16777217", "0.5"], sr.Field("float64")),
        (["1", "1e100"], sr.Field("float64")),
        (["1", str(2**64 - 1)], sr.Field("uint64")),
        (["true", "FALSE"], sr.Field("bool")),
        (["1", "1-2j"], sr.Field("complex64")),
        (["[[1,2],[3,4]]", "1,2,3,4"], sr.Field("int64", (2, 2))),
    ],
)
def test_inferred_types_lose_nothing(cells, field, tmp_path, tiny_chunks):
    path = saved(tmp_path, "x\tpriority\n" + "".join(f"{cell}\t1\n" for cell in cells))
    assert describe_file(path).fields == {"x": field}


def test_integers_never_pass_through_a_float(manager, tmp_path):
    buffer = manager.create("b", {"x": sr.Field("int64")}, capacity=9)
    import_file(buffer, saved(tmp_path, "x\n9007199254740993\n9007199254740993.0\n1e3\n"))
    assert lists_of(buffer)["x"] == [2**53 + 1, 2**53 + 1, 1000]
    for cell in ("3.7", "9007199254740992.5", str(2**63), "nan", "1e-99999999999999999999"):
        with pytest.raises(sr.InvalidInput, match="line 3, column 1"):
            import_file(buffer, saved(tmp_path, f"x\n1\n{cell}\n"))


def test_other_columns(flat, tmp_path):
    text = lines(lambda line: "12:30 pm\t" + backwards(line))
    import_file(flat, saved(tmp_path, text), columns=[None, "priority", "done", "next_obs", "reward", "action", "obs"])
    path = saved(tmp_path, "Time\tp\tdone\ts2\treward\taction\ts\n" + text)
    import_file(flat, path, columns={"time": None, "p": "priority", "s2": "next_obs", "s": "obs"})
    assert lists_of(flat) == {name: rows * 2 for name, rows in ROWS.items()}
