"""Random combinations of features give the model's rows and make progress, unless the docs say that they are refused.

SHM_REPLAY_SEEDS=5000 runs more of them. Every third is on disk.
"""

import contextlib
import os
import pprint
import re
from pathlib import Path

import pytest

import shm_replay as sr
from tests.backings import manager_for
from tests.combinations.refusals import REFUSALS, TABLE, combination_for
from tests.combinations.running import Run
from tests.effort import cases

SEEDS = int(os.environ.get("SHM_REPLAY_SEEDS", cases(160)))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_is_allowed_works(tmp_path, seed):
    combination = combination_for(seed)
    pprint.pprint(combination, width=120)  # pytest shows it after a failure
    with manager_for(seed % 3 == 2) as manager, contextlib.closing(Run(manager, combination, seed)) as run:
        run.set_up()
        run.play()
        if combination.restarts:
            run.restart(tmp_path / "saved.npz")
            run.play()
        if not combination.prefetches:  # what a prefetcher has taken ahead is unknown
            run.account_for_every_step()


@pytest.mark.parametrize("entry", REFUSALS)
def test_what_is_listed_is_refused_with_the_reason(entry):
    for seed in range(1 + SEEDS // 100):
        combination = combination_for(seed, entry)
        pprint.pprint(combination, width=120)
        refusal = pytest.raises(sr.InvalidInput, match=REFUSALS[entry].reason)
        with sr.Manager() as manager, contextlib.closing(Run(manager, combination, seed)) as run, refusal:
            run.set_up()
            run.play()  # a Mixture may not have got as far as a source of the user's


def test_the_docs_list_what_is_refused():
    page = (Path(__file__).parents[2] / "docs/concepts.md").read_text()
    section = page.split("\n## What does not combine\n")[1].split("\n## ")[0]
    _, *rows = re.findall(r"^\| (.+?) \| (.+?) \| .+ \|$", section, re.M)
    assert {one: others.split("; ") for one, others in rows} == {one: list(others) for one, others in TABLE.items()}
