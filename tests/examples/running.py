"""Two ways to run an example: through the launcher, and one worker at a time in this process."""

import contextlib
import signal
from types import SimpleNamespace

import numpy as np

import shm_replay as sr
from shm_replay.launch.config.run_plan import load_plan

from ..cli.project import PATIENCE, ROOT, wait_until


def train_briefly(project, example, *overrides, versions=2, also=()):
    """Interrupt the run once it has published so many new weights. Gives its output, stats, rows and weights.

    also: the names of further buffers, whose stats and rows it gives under `others`.
    """
    overrides = [f"name={project.name}", f"stop.grace={PATIENCE}", *overrides]
    launcher = project.start("run", ROOT / "configs" / f"{example}.yaml", *(f"--set={each}" for each in overrides))
    address = f"{project.name}/policy_0"

    def attached():
        assert launcher.poll() is None, project.finish(launcher).stderr
        with contextlib.suppress(sr.NotFound):
            return sr.attach_weights(address)

    weights = wait_until(attached)
    with contextlib.ExitStack() as stack:
        views = {name: stack.enter_context(sr.Inspector(f"{project.name}/{name}")) for name in ("policy_0", *also)}
        try:
            first = weights.wait(timeout=PATIENCE)
            last = weights.wait(newer_than=first.version + versions - 1, timeout=PATIENCE)
        finally:
            launcher.send_signal(signal.SIGINT)
            result = project.finish(launcher)
            print(result.stderr)  # shown if the test fails
        assert result.returncode == 130
        assert "Traceback" not in result.stderr
        seen = {name: SimpleNamespace(stats=view.stats(), rows=view.rows()) for name, view in views.items()}
    return SimpleNamespace(**vars(seen.pop("policy_0")), others=seen, stdout=result.stdout, first=first, last=last)


def assert_trained(run, replayed=None):
    """Every array of the weights has changed, and rows were drawn: policy_0's, or the `replayed` ones."""
    assert all(np.isfinite(array).all() for array in run.last.values())
    assert [name for name in run.first if np.array_equal(run.first[name], run.last[name])] == []
    assert (run.rows if replayed is None else replayed).info["hits"].any()


class LocalContext:
    """A worker's context over the config's own buffer. It stops once that holds `steps` steps."""

    index, count, seed = 0, 1, 0

    def __init__(self, manager, example, network, steps, *overrides):
        (plan,) = load_plan(ROOT / "configs" / f"{example}.yaml", overrides).buffers
        self.buffer, self.steps, self.reports = plan.create(manager), steps, []
        self.buffers, self.weights = {plan.name: self.buffer}, {plan.name: manager.create_weights(plan.name)}
        self.weights[plan.name].publish(network.state_dict())

    def report(self, metrics=(), **named):
        self.reports.append(dict(metrics, **named))

    @property
    def stopping(self):
        return len(self.buffer) >= self.steps
