"""A folder with a config, and real `shm-replay` processes that run it."""

import os
import pty
import select
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import yaml

COMMAND = [sys.executable, "-m", "shm_replay"]
PATIENCE = 60
ROOT = Path(__file__).parents[2]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def state(pid):
    """A process's state letter; "Z" also once it is gone altogether."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


class Project:
    command = COMMAND
    workers = Path(__file__).with_name("workers.py")

    def __init__(self, folder):
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.folder = folder
        self.config = folder / "project" / "config.yaml"
        self.config.parent.mkdir()
        self._launchers = []

    def configure(self, samplers=(), learners=(), **settings):
        """Workers are functions of workers.py: a name, or a group's settings with the name as its target."""
        self.config.with_name("workers.py").write_text(self.workers.read_text())
        config = {"name": self.name, "buffers": {"main": {"capacity": 1000, "fields": {"x": "int64"}}}}
        for role, groups in (("samplers", samplers), ("learners", learners)):
            groups = [{"target": group} if isinstance(group, str) else group for group in groups]
            config[role] = [group | {"target": f"workers.py:{group['target']}"} for group in groups]
        config["stop"] = {"seconds": PATIENCE, "grace": PATIENCE}
        self.config.write_text(yaml.safe_dump(config | settings))

    def start(self, *arguments, env=None, **streams):
        inherited = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
        launcher = subprocess.Popen(
            [*self.command, *(arguments or ("run", self.config))],
            cwd=self.folder,
            env=inherited | {"PYTHONPATH": str(ROOT), "TMPDIR": str(self.folder)} | (env or {}),
            text=True,
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )
        self._launchers.append(launcher)
        return launcher

    def finish(self, launcher):
        stdout, stderr = launcher.communicate(timeout=PATIENCE)
        return subprocess.CompletedProcess(launcher.args, launcher.returncode, stdout, stderr)

    def call(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def call_on_terminal(self, *arguments):
        """The exit status, and all that was shown."""
        screen, terminal = pty.openpty()
        launcher = self.start(*arguments, env={"TERM": "xterm", "COLUMNS": "80"}, stdout=terminal, stderr=terminal)
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # EIO once everyone has closed it
            while select.select([file], [], [], PATIENCE)[0]:
                shown += file.read(4096)
        return self.finish(launcher).returncode, shown.decode()

    def read_until(self, launcher, words):
        """The launcher's log up to these words. It reads byte by byte, so that `finish` gets all the rest."""
        log, deadline = b"", time.monotonic() + PATIENCE
        while not log.endswith(words.encode()):
            ready = select.select([launcher.stderr], [], [], max(deadline - time.monotonic(), 0))[0]
            byte = os.read(launcher.stderr.fileno(), 1) if ready else b""
            assert byte, f"{words!r} never came:\n{log.decode()}"
            log += byte
        return log.decode()

    def pids(self, count):
        """Wait until this many processes have announced themselves."""
        wait_until(lambda: len(list(self.folder.glob("*.pid"))) >= count)
        return [int(path.stem) for path in self.folder.glob("*.pid")]

    def segments(self):
        return list(Path("/dev/shm").glob(f"*{self.name}*"))

    def clean_up(self):
        for launcher in self._launchers:
            with launcher:
                launcher.kill()
        for segment in self.segments():
            segment.unlink()
