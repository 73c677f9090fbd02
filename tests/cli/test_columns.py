"""The two kinds of table line up alike."""

from shm_replay.cli.columns import Column, table
from shm_replay.cli.looking import Table


def test_wide_characters_take_two_places(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    headings, rows = ["観測", "n"], [["a", "1"]]
    expected = ["観測  n", "a     1"]
    assert table([Column(each, is_text=True) for each in headings], rows, 80) == expected
    Table(headings).show(rows)
    assert capsys.readouterr().out.splitlines() == expected
