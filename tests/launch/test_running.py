"""`run` from Python: in this process, in scripts, in a notebook and under Hydra."""

import dataclasses
import functools
import gc
import json
import logging
import os
import re
import signal
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.launch import run
from tests.cli.project import PATIENCE, ROOT
from tests.effort import need

MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/launching.md").read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(target, **more):
    buffers = {"main": {"capacity": 1000, "fields": {"x": "int64"}}}
    return {"name": "test-{random}", "buffers": buffers, "samplers": [{"target": target}]} | more


def test_a_closure_runs_with_objects_for_arguments_and_its_output_comes_here(capsys):
    @dataclasses.dataclass
    class Options:
        scale: int

    offset = np.arange(3)

    def collect(context, options, net, unused=None):
        assert isinstance(options, Options)
        context.buffers["main"].writer().extend(x=offset * options.scale)
        context.report(width=net["width"], depth=len(net["sizes"]), is_tuple=type(net["sizes"]) is tuple)
        print("out")
        print("err", file=sys.stderr)
        context.stop("done")

    buffer = {"capacity": np.int64(9), "fields": {"x": sr.Field("int64")}, "priority": sr.Prioritized(alpha=1)}
    given = config(
        collect, buffers={"main": buffer}, args={"options": Options(2), "net": {"width": 1, "sizes": (4, 4)}}
    )
    result = run(given, {"args.net.width": 8, "checkpoint.folder": Path("kept")})
    assert (result.reason, result.steps) == ("sampler 0 asked to: done", 3)
    assert result.metrics == {"depth": 2, "is_tuple": 1, "width": 8}
    assert sr.Inspector(f"kept/{result.name}/checkpoint.npz").rows()["x"].tolist() == [0, 2, 4]
    assert given["args"]["net"]["width"] == 1
    output = capsys.readouterr()
    assert (output.out, "\nerr\n" in output.err, "ended after" in output.err) == ("out\n", True, True)


def add(context, count=1):
    context.buffers["main"].writer().extend(x=range(count))


def test_it_leaves_the_process_as_it_found_it_and_can_be_called_again(project):
    project.configure([{"target": "add_and_publish", "args": {"steps": 2}}], checkpoint={})
    workers = project.config.with_name("workers.py")
    workers.write_text(
        workers.read_text()
        + "import logging\nlogging.root.setLevel(5)\nlogging.root.addHandler(logging.NullHandler())\n"
    )
    workers.write_text(workers.read_text() + "signal.signal(signal.SIGUSR2, print)\n")

    def state():
        root, threads = logging.getLogger(), {each.name for each in threading.enumerate()}
        handlers = list(map(signal.getsignal, signal.valid_signals()))
        files = sorted(os.path.realpath(each) for each in Path("/proc/self/fd").iterdir() if each.exists())
        return handlers, root.level, [*root.handlers], [*sys.path], {**os.environ}, files, threads

    gc.collect()
    before = state()
    try:
        assert [run(project.config, resume="auto").steps for _ in range(2)] == [2, 4]
        workers.write_text(workers.read_text().replace("steps, stay=False", "steps, extra, stay=False"))
        assert run(str(project.config), ["samplers.0.args.extra=1"], True).steps == 6
    finally:
        sys.modules.pop("workers", None)
    assert state() == before


def test_runs_in_threads():
    def work(count):
        return run(config(functools.partial(add, count=count))).steps

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [3, 5])) == [3, 5]


def test_a_failed_run_raises_with_the_traceback():
    with pytest.raises(
        sr.ReplayError, match=r"(?s)failed: sampler 0 \(.*<lambda>\).*test_running.py.*1 / 0.*ZeroDivisionError"
    ):
        run(config(lambda context: 1 / 0))


def test_what_is_refused_before_anything_starts(tmp_path):
    lock = threading.Lock()

    def locking(context):
        return lock

    def generator(context):
        yield

    loop = {}
    loop["stop"] = loop
    for given, words in [
        (config(locking), r'samplers.0.target: "lock", which locking\(\) uses, cannot be sent'),
        (config(add, args={"count": (each for each in "ab")}), 'the argument "count" cannot be sent'),
        (config(add, args={"cuont": 3}), 'args.cuont: no target takes this argument. Did you mean "count"'),
        (config(add, args={"count": "many"}), r"args.count: add\(\) expects a number"),
        (config(generator), "would run nothing"),
        (config(lambda: None), "must take the context first"),
        (config(None), 'expected "file.py:function"'),
        (config(add, name="ALE/Pong-v5 {random}"), r'as in "ALE-Pong-v5-\{random\}"'),
        (config(add, samplers=[], evaluators=[{"target": add}]), "evaluators never keep a run going"),
        (config(add, samplers=[{"target": add, "environment": {"A=B": 1}}]), 'without "="'),
        (config(add, samplers=[{"target": add, "environment": {"A": {"index": None}}}]), "Put braces in quotes"),
        (config(add, metrics={"target": lambda: None}), "must take the line first"),
        (config(add, metrics={"args": {"a": 1}}), "are for a hook"),
        (config(add, stop=loop), "within itself"),
        (config(add, stop={1: 2}), "stop"),
        ([config(add)], "a YAML file, or a mapping"),
    ]:
        with pytest.raises(sr.InvalidInput, match=words):
            run(given)
    with pytest.raises(sr.InvalidInput, match="resume must be"):
        run(config(add), resume="yes")
    assert not list(tmp_path.iterdir())


def test_shared_arguments_go_where_they_are_named(capsys):
    def wrapped(function):
        return functools.wraps(function)(lambda *arguments, **keywords: function(*arguments, **keywords))

    def fields(size):
        return {"x": sr.Field("int8", size)}

    def first(context, a, b=0):
        print(json.dumps(["first", a, b, context.buffers["main"].fields["x"].shape]))

    def second(context, **all_of_them):
        print(json.dumps(["second", all_of_them]))

    groups = [{"target": wrapped(first), "args": {"b": 9}}, {"target": second}]
    buffers = {"main": {"capacity": 9, "fields_from": {"target": fields}}}
    run(config(None, samplers=groups, buffers=buffers, args={"a": 1, "b": 2, "size": 3}))
    lines = sorted(capsys.readouterr().out.splitlines())
    assert list(map(json.loads, lines)) == [["first", 1, 9, [3]], ["second", {"a": 1, "b": 2, "size": 3}]]


def report_for_a_while(context):
    for _ in range(30):
        context.report(score=2)
        time.sleep(0.02)


def test_a_hook_gets_the_files_lines_though_it_raises(capsys):
    lines = []

    def hook(line, extra):
        lines.append(line)
        raise SystemExit(extra)

    result = run(config(report_for_a_while, metrics={"target": hook, "seconds": 0.05}, args={"extra": "on purpose"}))
    assert lines == list(map(json.loads, Path("runs", result.name, "metrics.jsonl").read_text().splitlines()))
    assert (result.metrics, lines[0]["run"], len(lines) > 1) == ({"score": 2}, result.name, True)
    log = capsys.readouterr().err
    assert (log.count("SystemExit: on purpose"), f"failed for {len(lines)} of {len(lines)} lines" in log) == (1, True)


def test_a_hook_that_hangs_holds_nothing_up(capsys):
    release = threading.Event()
    metrics = {"target": lambda line: release.wait(PATIENCE), "seconds": 0.05}
    result = run(config(report_for_a_while, metrics=metrics, stop={"grace": 0.1}))
    release.set()
    assert (result.reason, result.metrics) == ("every worker has returned", {"score": 2})
    assert "was too slow for" in capsys.readouterr().err


WANDB = """
import json, types
run = None

def init(*, project, name, reinit):
    global run
    run = types.SimpleNamespace(name=name)
    print(json.dumps({"init": [project, name]}))

def log(data):
    assert run and all(isinstance(value, int | float) for value in data.values())
    print(json.dumps(data))
"""


def test_the_manuals_hook_for_wandb(project):
    (recipe,) = (block for block in MANUAL if "wandb" in block)
    project.configure(["decorate"], metrics={"target": "log.py:send", "seconds": 0.05}, args={"project": "mine"})
    project.config.with_name("log.py").write_text(recipe)
    project.config.with_name("wandb.py").write_text(WANDB)
    result = project.call()
    first, *logged = map(json.loads, re.findall(r"\{.*", result.stdout))
    assert (first, "hook" in result.stderr) == ({"init": ["mine", project.name]}, False)
    assert 0.25 in {value for line in logged for value in line.values()}
    assert logged[-1]["main/capacity"] == 1000


def script(project, text, *arguments, **options):
    (project.folder / "train.py").write_text(textwrap.dedent(text))
    project.command = [sys.executable]
    return project.start(*arguments or ["train.py"], **options)


def test_the_manuals_script(project):
    result = project.finish(script(project, MANUAL[0]))
    assert (result.returncode, "every " in result.stderr) == (0, True), result.stderr


SCRIPT = """
    import enum, multiprocessing, pickle, sys, threading, time
    import gymnasium as gym
    from shm_replay.launch import run

    gym.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    RATE, LOCK = 1, threading.Lock()

    class Options(enum.Enum):
        FAST = 1

    def rate(_):
        with LOCK:
            return RATE

    def collect(context, options, stays, results):
        gym.make("Mine-v0")
        assert pickle.loads(pickle.dumps(options)) is Options.FAST
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print("rate", *pool.map(rate, [0]))
        results.put("went on")
        while stays and not context.stopping:
            time.sleep(0.01)

    def main():
        global RATE
        RATE = 2
        buffers = {"main": {"env": "Mine-v0", "capacity": 100}}
        results = multiprocessing.get_context("fork").Manager().Queue()
        args = {"options": Options.FAST, "stays": "stay" in sys.argv, "results": results}
        target = "train.py:collect" if "text" in sys.argv else collect
        try:
            run({"name": "test-{random}", "buffers": buffers, "args": args, "samplers": [{"target": target}]})
        finally:
            print("cleaned up")
        print(results.get())

    if __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize("arguments", [["train.py"], ["-m", "train"], ["train.py", "text"]])
def test_a_scripts_classes_registrations_and_present_values_reach_the_workers(project, arguments):
    result = project.finish(script(project, SCRIPT, *arguments))
    assert result.stdout == f"rate {1 if 'text' in arguments else 2}\ncleaned up\nwent on\n", result.stderr


def test_a_script_can_be_edited_while_it_runs_and_is_refused_what_workers_lack(project):
    program = """
        import os, pathlib, threading
        from shm_replay.launch import run

        def collect(context):
            pathlib.Path(__file__).write_text("half typed (")
            print(context.restarts or os._exit(1))

        def needy(context):
            return file

        if __name__ == "__main__":
            group = {"target": collect, "restart": {"count": 1, "backoff": 0}}
            buffers = {"main": {"fields": {"x": "int8"}, "capacity": 9}}
            file = threading.Lock()
            for target in (collect, collect, needy):
                run({"name": "test-{random}", "buffers": buffers, "samplers": [group | {"target": target}]})
    """
    result = project.finish(script(project, program))
    assert (result.stdout, '"file", which needy() uses, cannot be sent' in result.stderr) == ("1\n1\n", True)


def test_a_program_on_standard_input(project):
    program = project.folder / "program"
    program.write_text(MANUAL[0].replace('if __name__ == "__main__":', "if True:"))
    with program.open() as file:
        result = project.finish(script(project, "", "-", stdin=file))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("guard", ["if True:", "if __name__:"], ids=["none", "one that lets workers in"])
def test_a_script_without_a_guard(project, guard):
    result = project.finish(script(project, SCRIPT.replace('if __name__ == "__main__":', guard)))
    assert 'train.py calls run() outside `if __name__ == "__main__":`' in result.stderr
    assert (result.returncode, result.stderr.count("started")) == (1, guard != "if True:")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_run_and_then_the_caller(project, number, status):
    launcher = script(project, SCRIPT, "train.py", "stay")
    project.read_until(launcher, "started")
    launcher.send_signal(number)
    result = project.finish(launcher)
    assert (result.returncode, result.stdout, "ended after" in result.stderr) == (status, "rate 2\ncleaned up\n", True)


SWEEP = """
replay:
  name: "sweep-{random}"
  args: {gamma: 0, sizes: [1, "${replay.args.gamma}"], folder: "${hydra:runtime.cwd}"}
  buffers: {main: {capacity: 100, fields: {x: int64}}}
  samplers: [{target: "${hydra:runtime.cwd}/meet.py:meet"}]
"""
MEET = f"""
import json, pathlib, time

def meet(context, gamma, sizes, folder):
    pathlib.Path(folder, context.run + ".json").write_text(json.dumps(sizes))
    deadline = time.monotonic() + {PATIENCE}
    while len(list(pathlib.Path(folder).glob("sweep-*.json"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    context.report(eval_return=gamma)
"""


def test_a_hydra_sweep_of_two_runs_at_once(project):
    need("hydra_plugins.hydra_joblib_launcher")
    (program,) = (block for block in MANUAL if "hydra" in block)
    (project.folder / "sweep.yaml").write_text(SWEEP)
    (project.folder / "meet.py").write_text(MEET)
    options = ["replay.args.gamma=0.9,0.99", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.job.chdir=true"]
    result = project.finish(
        script(project, f'{program}\nif __name__ == "__main__": main()', "train.py", "-m", *options)
    )
    assert result.returncode == 0, result.stderr
    assert sorted(json.loads(path.read_text()) for path in project.folder.glob("sweep-*.json")) == [[1, 0.9], [1, 0.99]]
    assert len(list(project.folder.glob("multirun/*/*/[01]/runs/sweep-*/metrics.jsonl"))) == 2
