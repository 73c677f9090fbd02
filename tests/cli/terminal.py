"""A real terminal, with a shell's job control, at which a test types."""

import fcntl
import os
import pty
import re
import select
import termios
import time

from tests.cli.project import PATIENCE


class Terminal:
    def __init__(self, project, *arguments, controls=True, term="xterm", **streams):
        self._screen, device = pty.openpty()
        self._project, self.shown, self._seen = project, "", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device) | streams
        if controls:
            streams["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        self.launcher = project.start(*arguments, env={"TERM": term, "COLUMNS": "120"}, **streams)
        os.close(device)

    def read(self, seconds):
        """False once every process has closed it."""
        try:
            if select.select([self._screen], [], [], seconds)[0]:
                self.shown += os.read(self._screen, 1 << 16).decode(errors="replace")
        except OSError:
            return False
        return True

    def expect(self, pattern):
        """What was shown from the last match to the end of this one."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.compile(pattern).search(self.shown, self._seen)):
            assert self.read(0.1), f"it ended before {pattern!r}:\n{self.shown}"
            assert time.monotonic() < deadline, f"{pattern!r} never came:\n{self.shown}"
        start, self._seen = self._seen, found.end()
        return self.shown[start : self._seen]

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def command(self, line):
        self.type(f"{line}\n")
        return self.expect(r"\(Pdb\)+ ")

    @property
    def foreground(self):
        return os.tcgetpgrp(self._screen)

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._screen)[3] & termios.ECHO)

    def finish(self):
        deadline = time.monotonic() + PATIENCE
        while self.read(0.1):
            assert time.monotonic() < deadline, self.shown
        os.close(self._screen)
        return self._project.finish(self.launcher).returncode
