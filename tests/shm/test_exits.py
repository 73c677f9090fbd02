"""A manager that a worker leaves open is closed as the worker ends, after all that may still be using the run."""

import atexit
import importlib
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import shm_replay as sr
from tests.processes import PATIENCE
from tests.rows import X


def leave_open(name):
    return sr.Manager(name).create("b", X, capacity=4).address


def use(name, folder):
    sr.attach(f"{name}/b").writer().add(x=1)
    (folder / name).touch()


def returns(library, name, folder):
    leave_open(name)
    use(name, folder)


def raises(library, name, folder):
    returns(library, name, folder)
    raise ValueError("on purpose")


def exits(library, name, folder):
    returns(library, name, folder)
    sys.exit(3)


def after_the_main_thread(function, *arguments):
    threading.Thread(target=lambda: (threading.main_thread().join(), function(*arguments))).start()


def leaves_a_thread(library, name, folder):
    leave_open(name)
    sr.Manager(f"{name}-2")  # each waits for the threads, but not for the other
    after_the_main_thread(use, name, folder)


def leaves_an_idle_executor(library, name, folder):
    global executor
    executor = ThreadPoolExecutor()
    executor.submit(returns, library, name, folder).result()


def has_a_late_thread_make_it(library, name, folder):
    after_the_main_thread(returns, library, name, folder)


def use_when_told(told, name, folder):
    assert told.wait(PATIENCE)
    use(name, folder)


def leaves_a_child(library, name, folder):
    leave_open(name)
    context = importlib.import_module(library).get_context("fork")
    told = context.Event()
    context.Process(target=use_when_told, args=(told, name, folder)).start()
    # The last thing that a worker does before it joins its children.
    importlib.import_module(f"{library}.util").Finalize(None, told.set, exitpriority=0)


def outlives_a_child(library, name, folder):
    leave_open(name)
    child = importlib.import_module(library).get_context("fork").Process(target=leave_open, args=(f"{name}-2",))
    child.start()
    child.join()
    use(name, folder)


def uses_it_at_exit(library, name, folder):
    leave_open(name)
    atexit.register(use, name, folder)


class MadeWhenUnpickled(str):
    def __reduce__(self):
        return name_of_a_new_run, (str(self),)


def name_of_a_new_run(name):
    return leave_open(name).partition("/")[0]


def run_workers(library, method, run, folder):
    context, folder = importlib.import_module(library).get_context(method), Path(folder)
    context.set_forkserver_preload([__name__])
    endings = [returns, raises, exits, leaves_a_thread, leaves_an_idle_executor, has_a_late_thread_make_it]
    endings = [uses_it_at_exit] if method == "spawn" else [*endings, leaves_a_child, outlives_a_child]
    workers = {f"{run}-{each.__name__}": each for each in endings}
    workers = {name: context.Process(target=each, args=(library, name, folder)) for name, each in workers.items()}
    if method != "spawn":
        name = f"{run}-daemon"
        workers[name] = context.Process(target=returns, args=(library, name, folder), daemon=True)
    if method == "forkserver":
        name = f"{run}-unpickled"
        workers[name] = context.Process(target=use, args=(MadeWhenUnpickled(name), folder))
    for worker in workers.values():
        worker.start()
    for name, worker in workers.items():
        worker.join()
        assert worker.exitcode == {"raises": 1, "exits": 3}.get(name.rpartition("-")[2], 0), name
        assert (folder / name).exists(), f"{name} was closed too early"
    if method == "spawn":
        return
    pool = context.Pool(1)
    assert sr.Inspector(pool.apply(leave_open, (f"{run}-pool",))).stats()["manager"] == "alive"
    pool.close()
    pool.join()
    if library == "multiprocessing":
        with ProcessPoolExecutor(1, context) as executor:
            assert len(sr.attach(executor.submit(leave_open, f"{run}-executor").result())) == 0


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("library", ["multiprocessing", pytest.param("multiprocess", marks=pytest.mark.slow)])
def test_a_worker_removes_its_run_however_it_ends(library, method, tmp_path):
    run = f"exit-{uuid.uuid4().hex[:8]}"
    program = f"import sys, {__name__} as tests; tests.run_workers(*sys.argv[1:])"
    command = [sys.executable, "-c", program, library, method, run, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Traceback") == (method != "spawn"), done.stderr
    assert not [name for name in os.listdir("/dev/shm") if run in name]
