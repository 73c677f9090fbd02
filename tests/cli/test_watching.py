"""`shm-replay ls` and `top`."""

import json
import os
import pty
import select
import signal
import termios
import time

import numpy as np
import pytest
from click.testing import CliRunner

import shm_replay as sr
from shm_replay.cli import main
from shm_replay.cli.top_page import page
from shm_replay.shm import names
from shm_replay.shm.memory import FOLDER
from shm_replay.terminal import width_of
from tests.cli.project import PATIENCE
from tests.rows import EXACT, X, files_of


def call(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def top(source):
    return json.loads(call("top", source, "--once", "--json", "--interval=0.01"))


def fill(manager):
    buffer = manager.create("main", X, capacity=100, priority=EXACT)
    writer, reader = buffer.writer(), buffer.reader()
    writer.extend(x=np.arange(25), priority=3.0)
    reader.sample(50)
    manager.create_weights("policy").publish({"w": np.zeros(3)})
    return buffer, writer, reader


@pytest.fixture
def handles(manager):
    return fill(manager)


def test_ls_of_a_live_run(manager, handles):
    [run] = [each for each in json.loads(call("ls", "--json"))["runs"] if each["name"] == manager.name]
    [buffer] = run["buffers"]
    assert (run["state"], run["pid"], run["weights"][0]["version"]) == ("alive", os.getpid(), 1)
    assert (buffer["stored"], buffer["fill"], buffer["writers"], buffer["readers"]) == (25, 0.25, 1, 1)
    assert run["bytes"] > buffer["bytes"] == sr.Inspector(handles[0].address).stats()["bytes"]
    assert call("ls", manager.name).splitlines()[2].split()[:4] == [f"{manager.name}/main", "25", "100", "25%"]


def test_a_dead_run_and_its_checkpoint(project, children):
    def own(line):
        kept = fill(sr.Manager(project.name))
        line.send(len(kept))
        time.sleep(PATIENCE)

    child = children.start(own)
    child.receive()
    child.kill()
    path = project.folder / "saved.npz"
    assert json.loads(call("save", project.name, path, "--json"))["steps"] == 25
    for source, state in ((project.name, "dead"), (path, "checkpoint")):
        report = json.loads(call("top", source, "--json"))  # it ends by itself
        [buffer] = report["buffers"]
        assert (report["state"], buffer["replay_ratio"], buffer["priorities"]["default"]["p50"]) == (state, 2, 3)
        assert [each["state"] for each in report["processes"]] == ["dead"] * (state == "dead")
        assert state in call("top", source)
        assert state in call("ls", source)
    assert json.loads(call("clean", project.name, "--json"))["removed"][0]["name"] == project.name


@pytest.mark.parametrize("part", ["run", "buffer", "run's name"])
def test_damage_hides_nothing_else(manager, handles, part):
    with sr.Manager() as other:
        broken = other.create("broken", X, capacity=4)
        other.create("whole", X, capacity=4)
        path = FOLDER / (broken._identity.segment if part == "buffer" else names.run_segment(other.name))
        if part == "run's name":
            path.unlink()
        else:
            with path.open("r+b") as file:
                file.write(b"rubbish")
        runs = {each["name"]: each for each in json.loads(call("ls", "--json"))["runs"]}
        assert (len(runs[manager.name]["buffers"]), runs[manager.name]["problems"]) == (1, [])
        [problem] = runs[other.name]["problems"]
        assert runs[other.name]["state"] == "alive"
        assert [each["name"] for each in runs[other.name]["buffers"]] == ["whole"] * (part == "buffer")
        assert problem in call("ls")
        assert top(other.name)["problems"] == [problem]


def test_looking_changes_nothing(manager, handles):
    def contents():
        return {name: (FOLDER / name).read_bytes() for name in files_of(manager.name)}

    before = contents()
    call("ls")
    call("top", manager.name, "--once", "--interval=0.01")
    top(handles[0].address)
    assert contents() == before


def test_bad_input_says_what_exists(manager, handles, tmp_path):
    for command in ("ls", "top"):
        assert f'Did you mean "{manager.name}"' in call(command, manager.name + "x", status=1)
        assert "no checkpoint" in call(command, tmp_path / "none.npz", status=1)
        assert "no shm_replay checkpoint" in call(command, __file__, status=1)
        assert "\x1b" not in call(command, "\x1b[2J", status=1)
    assert '"main"' in call("top", f"{manager.name}/mian", status=1)
    assert "--interval" in call("top", manager.name, "--interval=nan", status=1)
    with sr.Manager():
        assert manager.name in call("top", status=1)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (20, 5), (40, 12), (80, 24), (160, 50)])
def test_a_page_fits_and_holds_only_text(manager, handles, width, height):
    manager.create("緩衝" * 12, X, capacity=4, priority={"a\x1b[2J": EXACT, "b": EXACT}).writer().add(x=1)
    report = top(manager.name)
    report["metrics"] = {"[bold]\x1b[2J\n": float("nan")} | {f"metric {number}": 1.0 for number in range(99)}
    report["processes"] = report["processes"] * 60 + [report["processes"][0] | {"state": "dead"}]
    lines = page(report, width=width, height=height)
    assert len(lines) <= height
    assert all(width_of(line) <= width and line.isprintable() for line in lines)
    if width >= 80:
        assert all(words in "\n".join(lines) for words in ("lock waits", "weight lag", "dead", r"[bold]\x1b[2J\n nan"))


def test_ls_imports_little(project):
    result = project.call("ls", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"gymnasium", "multiprocess", "pydantic", "rich", "yaml"}


@pytest.mark.parametrize("ending", ["run", "pipe"])
def test_top_ends_with_its_run_or_its_pipe(project, manager, handles, ending):
    watcher = project.start("top", manager.name, "--json", "--interval=0.01")
    assert select.select([watcher.stdout], [], [], PATIENCE)[0]
    if ending == "run":
        manager.close()
    else:
        watcher.stdout.close()
    result = project.finish(watcher)
    assert (result.returncode, result.stderr) == (0, "")
    if ending == "run":
        assert json.loads(result.stdout.splitlines()[-1])["state"] == "closed"


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM])
def test_top_leaves_a_terminal_as_it_was(project, manager, handles, ending):
    screen, terminal = pty.openpty()
    try:
        before = termios.tcgetattr(terminal)
        watcher = project.start(
            *("top", manager.name),
            env={"TERM": "xterm"},
            stdin=terminal,
            stdout=terminal,
            preexec_fn=lambda: os.close(os.open(os.ttyname(terminal), os.O_RDWR)),  # makes it the controlling one
        )
        shown = b""
        while b"weight lag" not in shown:
            assert select.select([screen], [], [], PATIENCE)[0]
            shown += os.read(screen, 4096)
        os.write(screen, b"q\n") if ending == "q" else watcher.send_signal(ending)
        result = project.finish(watcher)
        assert (result.returncode, result.stderr) == (0 if ending == "q" else 143, "")
        assert termios.tcgetattr(terminal)[:6] == before[:6]  # musl leaves some of the keys after that undefined
    finally:
        os.close(screen)
        os.close(terminal)


def test_export_and_import_report_as_json(manager, handles, tmp_path):
    file, address = tmp_path / "rows.npz", handles[0].address
    assert json.loads(call("export", address, file, "--json"))["steps"] == 25
    assert json.loads(call("import", file, address, "--json"))["stored"] == 50
    fields = json.loads(call("import", file, tmp_path / "new.npz", "--json"))["fields"]
    assert fields["x"] == {"dtype": "int64", "shape": []}
