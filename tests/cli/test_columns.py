"""Tables line up alike, whether they are cut to fit or printed as their rows come."""

from shm_replay.cli.looking import show_table
from shm_replay.terminal import table, text_columns


def test_wide_characters_take_two_places(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    headings, rows = ["観測", "n"], [["a", "1"]]
    expected = ["観測  n", "a     1"]
    assert table(text_columns(*headings), rows, 80) == expected
    show_table(text_columns(*headings), rows)
    assert capsys.readouterr().out.splitlines() == expected


def test_headings_come_again_only_when_a_column_grows(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "12")
    columns = text_columns("id", "x")
    for row in (["1", "a"], ["2", "b"], ["300", "c"], ["4", "long\tvalue"]):
        columns = show_table(columns, [row])
    assert capsys.readouterr().out == "id  x\n1   a\n2   b\nid   x\n300  c\nid=4  x=long\\tvalue\n"
