"""Each spin model keeps its promises in every state, and breaks one when any of its checks is left out."""

import re
from pathlib import Path

import pytest

from verification.commands import succeed

MODELS = sorted(Path(__file__).with_name("models").glob("*.pml"))
CHECKS = [
    pytest.param(model, check, promise, cast, id=f"{model.stem}-{check}")
    for model in MODELS
    for check, promise, cast in re.findall(
        r"^    ([A-Z_]+),? +/\* (\w+)(?:, cast (\d+))?: ", model.read_text(), re.MULTILINE
    )
]


def search(model, folder, *changes):
    succeed("spin", *changes, "-a", model, cwd=folder)
    # A fault is mostly found in less time than optimising takes.
    options = ["-O0" if changes else "-O1", "-w", "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=2048"]
    succeed("gcc", *options, "pan.c", "-o", "pan", cwd=folder)
    return succeed("./pan", "-n", "-w22" if changes else "-w24", "-m5000", cwd=folder)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.stem)
def test_model_keeps_its_promises(model, tmp_path):
    report = search(model, tmp_path)
    print(re.search(r"\d+ states, stored", report)[0])
    assert "errors: 0" in report, report
    assert not re.search("not completed|depth too small|out of memory|MEMLIM", report), report


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.stem)
def test_every_check_and_promise_is_tried(model):
    text = model.read_text()
    tried = [case.values for case in CHECKS if case.values[0] == model]
    assert {check for _, check, _, _ in tried} == set(re.findall(r"KEEPS\((\w+)\)", text))
    assert {promise for _, _, promise, _ in tried} >= set(re.findall(r"PROMISE\((\w+),", text))


@pytest.mark.parametrize(("model", "check", "promise", "cast"), CHECKS)
def test_promise_breaks_without_check(model, check, promise, cast, tmp_path):
    changes = [f"-DWITHOUT={check}", *([f"-DCAST={cast}"] if cast else [])]
    if promise == "no_hang":
        assert "pan:1: invalid end state " in search(model, tmp_path, *changes)
    else:
        report = search(model, tmp_path, *changes, f"-DONLY={promise}")
        assert f"pan:1: assertion violated {promise} " in report, report
