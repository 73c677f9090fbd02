"""A terminal that shows one page after another. Like top(1), it leaves the last one standing."""

import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable
from contextlib import suppress

from shm_replay.cli.reports import write


def is_screen() -> bool:
    return os.isatty(1) and os.environ.get("TERM", "dumb") != "dumb"


class Screen:
    def __init__(self) -> None:
        self._is_fresh = True
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that `pause` restores the keys

    def draw(self, page: Callable[[int, int], list[str]]) -> None:
        """`page` is given the width and the height, which may have changed since the last one."""
        width, height = shutil.get_terminal_size()
        scroll = "\n" * height * self._is_fresh  # what was on the screen goes into the scrollback
        self._is_fresh = False
        lines = "".join(f"\x1b[2K{line}\n" for line in page(width, max(height - 1, 1)))
        write(f"{scroll}\x1b[H{lines}\x1b[J")

    def pause(self, seconds: float) -> bool:
        """False if q was pressed."""
        deadline = time.monotonic() + seconds
        with suppress(OSError, termios.error):  # there are no keys to read
            if os.tcgetpgrp(0) == os.getpgrp():
                before = termios.tcgetattr(0)
                try:
                    tty.setcbreak(0, termios.TCSANOW)
                    while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0]:
                        keys = os.read(0, 64)
                        if not keys or b"q" in keys.lower():
                            return False
                finally:
                    termios.tcsetattr(0, termios.TCSANOW, before)
        time.sleep(max(deadline - time.monotonic(), 0))
        return True
