import re

import numpy as np
import pytest

from examples.self_imitation import EPISODE_STEPS, GAMMA, KeyAndChest
from tests.effort import need

from ..cli.project import ROOT
from .running import assert_trained, train_briefly

need("torch")

DOWN, UP, RIGHT = 0, 1, 2


@pytest.mark.parametrize(
    ("actions", "ending"),
    [
        ([RIGHT] + [DOWN] * 6 + [UP] * 5 + [RIGHT] * 5, (1, True, False)),
        ([DOWN] + [RIGHT] * (EPISODE_STEPS - 1), (0, False, True)),
    ],
)
def test_the_chest_opens_only_with_the_key(actions, ending):
    env = KeyAndChest()
    env.reset()
    assert [env.step(action)[1:4] for action in actions] == [(0, False, False)] * (len(actions) - 1) + [ending]


def test_taken_episodes_reach_the_imitation_buffer_with_their_returns(project, tmp_path):
    # On a grid of 3 the random policy often opens the chest, so that a few seconds give returns to check.
    source = (ROOT / "examples" / "self_imitation.py").read_text()
    assert "SIZE, EPISODE_STEPS, GAMMA = 7," in source
    (small := tmp_path / "small.py").write_text(source.replace("GAMMA = 7,", "GAMMA = 3,"))
    overrides = [
        f"samplers.0.target={small}:collect",
        f"learners.0.target={small}:learn",
        "learners.0.args.updates=1e9",  # so that only we end the run
        "buffers.imitation.fields.obs.shape=[7]",
    ]
    run = train_briefly(project, "self_imitation", *overrides, versions=11, also=["imitation"])
    taken, copies, rows = run.stats, run.others["imitation"].stats, run.others["imitation"].rows

    assert_trained(run, rows)
    assert re.fullmatch(r"chest opened: [\d.]+% \(random policy: [\d.]+%\)\n", run.stdout)
    assert taken["missed"] == 0
    assert taken["taken"] == copies["added"] > 0
    assert copies["updated"] > 0

    returns, has_key = rows["returns"], rows["obs"][:, -1] == 1
    on_the_way = np.flatnonzero((returns > 0) & (returns < 1))
    assert len(on_the_way)
    np.testing.assert_allclose(returns[on_the_way], GAMMA * returns[on_the_way + 1], rtol=1e-5)
    assert has_key[returns == 1].all()
    assert rows.info["hits"][returns > 0].any()
