import re
from collections import Counter

import numpy as np
import pytest

import shm_replay as sr
from examples import nfsp
from tests.effort import need

from ..cli.project import PATIENCE, ROOT

need("torch")
need("pettingzoo")


def test_exploitability_is_exact():
    assert nfsp.exploitability(np.full(12, 0.5)) == pytest.approx(11 / 24)
    for bluff in (0, 0.2, 1 / 3):  # Kuhn's family of equilibria, by card and by "", "p", "b", "pb"
        bets = np.array([[bluff, 1 / 3, 0, 0], [0, 0, 1 / 3, bluff + 1 / 3], [3 * bluff, 1, 1, 1]])
        assert nfsp.exploitability(bets.ravel()) == pytest.approx(0, abs=1e-12)


def pairs(rows, chosen=slice(None)):
    return Counter(zip(map(bytes, rows["obs"][chosen]), rows["action"][chosen].tolist(), strict=True))


def test_what_reaches_the_buffers(project, manager):
    overrides = [f"name={project.name}", f"stop.grace={PATIENCE}", "learners.0.args.updates=60", "checkpoint={}"]
    # Ties the steps to the updates, so that no buffer evicts, however fast the sampler is.
    overrides.append("buffers.player_1.rate_limit={samples_per_insert: 4, tolerance: 512}")
    result = project.call("run", ROOT / "configs" / "nfsp.yaml", *(f"--set={each}" for each in overrides))
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"exploitability: 0\.\d+ \(uniform policy: 0\.458\)\n", result.stdout)

    buffers, _ = manager.load_run(project.folder / "runs" / project.name / "checkpoint.npz")
    winnings = []
    for seat, name in enumerate(nfsp.PLAYERS):
        ring, reservoir = (sr.Inspector(buffers[each].address).rows() for each in (name, f"{name}_reservoir"))
        assert set(ring["obs"][:, 3:].sum(axis=1)) == ({1} if seat else {0, 2})  # the moves before its turns
        assert not ring["reward"][~ring["terminated"]].any()
        assert 0.03 < ring["best_response"].mean() < 0.2
        assert pairs(reservoir) == pairs(ring, ring["best_response"])
        winnings.append(ring["reward"][ring["terminated"]][:500])
    assert set(winnings[0]) == {-2, -1, 1, 2}
    np.testing.assert_array_equal(winnings[0], -winnings[1])
