"""A real pdb in a worker, through a real terminal."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.cli.project import PATIENCE, wait_until
from tests.cli.terminal import Terminal

PROMPT = r"\(Pdb\) "
STOPS_A_LINE_SOONER = sys.version_info >= (3, 13)  # at the breakpoint itself


@pytest.mark.parametrize(
    "options",
    [{}, {"controls": False}, {"term": "dumb"}, {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}],
    ids=["a shell's", "not controlling", "dumb", "output redirected"],
)
def test_a_breakpoint_gets_the_terminal_and_continue_goes_on(project, options):
    project.configure(["pause"])
    terminal = Terminal(project, **options)
    assert "workers.py" in terminal.expect(PROMPT)
    assert "2000" in terminal.command("p 2 * secret")
    for _ in range(2):
        terminal.command("next")
    terminal.command("secret = 7")
    terminal.type("continue\n")
    wait_until((project.folder / "went-on-0").exists)
    terminal.launcher.terminate()
    assert terminal.finish() == 143
    assert "stderr" in options or "secret " in terminal.shown


@pytest.mark.slow
def test_the_display_the_others_output_and_the_limits_wait(project):
    project.configure(["pause", "chatter"], stop={"seconds": 3, "grace": PATIENCE})
    terminal = Terminal(project)
    terminal.expect("sampler 0 .* has the terminal")
    terminal.expect(PROMPT)
    paused = time.monotonic()
    wait_until(lambda: time.monotonic() - paused > 3.5 and (project.folder / "chattered").exists())
    said = terminal.command("p context.stopping")
    assert "False" in said
    assert "chatter" not in said
    assert "running for" not in said
    terminal.type("continue\n")
    assert terminal.finish() == 0
    assert "reached the limit of 3 s" in terminal.shown
    assert terminal.shown.count("chatter\r\n") == int((project.folder / "chattered").read_text())


@pytest.mark.slow
def test_the_grace_period_waits_too(project):
    project.configure(["pause"], stop={"grace": 1})
    terminal = Terminal(project)
    terminal.expect(PROMPT)
    terminal.command("context.stop('enough'); __import__('time').sleep(2)")
    terminal.type("continue\n")
    assert terminal.finish() == 0
    assert (project.folder / "went-on-0").exists()


def test_workers_take_turns_and_ctrl_c_is_the_holders(project):
    project.configure([{"target": "pause", "count": 2, "args": {"times": 2}}])
    terminal, secrets = Terminal(project), set()
    for _ in range(4):
        terminal.expect(PROMPT)
        assert terminal.foreground != terminal.launcher.pid
        secrets.add(terminal.command("p f'<{secret}>'").rpartition("<")[2][:4])
        terminal.type("\x1a")  # Ctrl-Z
        assert "False" in terminal.command("p context.stopping")
        terminal.type("c\n")
    assert secrets == {"1000", "1001", "1100", "1101"}
    wait_until(lambda: terminal.foreground == terminal.launcher.pid and len(list(project.folder.glob("went-*"))) == 2)
    terminal.type("\x03")
    assert terminal.finish() == 130


def test_ctrl_c_at_the_prompt_stops_nothing(project):
    project.configure(["pause"])
    terminal = Terminal(project)
    terminal.expect(PROMPT)
    terminal.type("print('<' + 'asleep>'); [__import__('time').sleep(0.01) for _ in range(9999)]\n")
    terminal.expect("<asleep>")
    terminal.type("\x03")
    terminal.expect("KeyboardInterrupt[^(]*" + PROMPT)
    assert "False" in terminal.command("p context.stopping")
    terminal.type("q\n")
    assert terminal.finish() == 0


def test_threads_take_turns_and_stepping_off_the_end_goes_on(project):
    project.configure(["pause_in_threads"])
    terminal = Terminal(project)
    terminal.expect(PROMPT)
    terminal.type("\x1a")
    terminal.command("debug announce()")
    assert "LEAVING RECURSIVE DEBUGGER" in terminal.command("continue")
    terminal.command("continue")
    for _ in range(2 + STOPS_A_LINE_SOONER):  # off the end of the second thread, and on to the last breakpoint
        terminal.command("next")
    assert len(list(project.folder.glob("went-on-*"))) == 2
    if STOPS_A_LINE_SOONER:
        terminal.command("next")
    terminal.type("next\n")
    assert terminal.finish() == 0


def test_ctrl_c_before_the_launcher_has_the_terminal_back_is_still_the_launchers(project):
    project.configure(["pause"])
    terminal = Terminal(project)
    terminal.expect(PROMPT)
    worker = terminal.foreground
    terminal.launcher.send_signal(signal.SIGSTOP)
    terminal.type("continue\n")
    wait_until(lambda: os.readlink(f"/proc/{worker}/fd/0") == os.devnull)
    terminal.type("\x03")
    terminal.expect(r"\^C")
    terminal.launcher.send_signal(signal.SIGCONT)
    assert terminal.finish() == 130


def test_quit_stops_the_run_and_opens_no_more_debuggers(project):
    project.configure([{"target": "pause", "count": 2, "args": {"times": 3}, "restart": {"count": 3}}], ["starve"])
    terminal = Terminal(project)
    terminal.expect(PROMPT)
    terminal.type("quit\n")
    assert terminal.finish() == 0
    assert (terminal.shown.count("has the terminal"), terminal.shown.count("Traceback")) == (1, 0)
    assert "its debugger was told to quit" in terminal.shown


@pytest.mark.parametrize("how", ["the worker is killed", "the launcher is told to end"])
def test_the_terminal_comes_back_as_it_was(project, how):
    project.configure([{"target": "pause", "restart": {"count": 1, "backoff": PATIENCE}}], stop={"grace": 0.2})
    terminal = Terminal(project)
    terminal.expect(PROMPT)
    if how == "the worker is killed":
        terminal.type("import tty; tty.setraw(0); os.kill(os.getpid(), 9)\n")
        terminal.expect("restarting sampler 0")
        assert (terminal.foreground, terminal.echoes) == (terminal.launcher.pid, True)
    terminal.launcher.terminate()
    assert terminal.finish() == 143


def test_pdb_opens_where_a_worker_raises(project):
    project.configure([{"target": "fail", "args": {"how": "raise"}}], ["starve"])
    terminal = Terminal(project, "run", project.config, "--pdb")
    assert "RuntimeError: on purpose" in terminal.expect(PROMPT)
    assert "RAISE" in terminal.command("p how.upper()")
    terminal.type("continue\n")
    assert terminal.finish() == 1
    assert "learner done" in terminal.shown


def test_without_a_terminal_it_says_why_and_goes_on(project):
    project.configure([{"target": "pause", "args": {"times": 3}}])
    launcher = project.start("run", project.config, "--pdb", stdin=subprocess.DEVNULL)
    wait_until((project.folder / "went-on-0").exists)
    launcher.terminate()
    log = project.finish(launcher).stderr
    assert "--pdb cannot open a debugger: the launcher's standard input is no terminal" in log
    assert log.count("sampler 0 (workers.py:pause) goes on without its debugger: the launcher's standard input") == 1


def test_in_the_background_it_says_so(project):
    project.configure(["pause"], stop={"seconds": 0.1, "grace": PATIENCE})
    project.command = ["bash", "-c", 'set -m; "$@" & wait $!', "bash", *project.command]
    terminal = Terminal(project)
    terminal.expect("the run is in the background")
    assert terminal.finish() == 0
