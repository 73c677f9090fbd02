"""Real processes for tests, with every wait bounded."""

import os
import signal
import time
import traceback
import warnings

import multiprocess

from shm_replay.shm.liveness import is_stopped

PATIENCE = 60


def eventually(condition, what="a condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)
    return result


class Line:
    """One end of a pipe between a test and its child."""

    def __init__(self, connection):
        self._connection = connection

    def send(self, message=None):
        self._connection.send(("message", message))

    def has_message(self):
        return self._connection.poll()

    def receive(self):
        assert self._connection.poll(PATIENCE), "the other process said nothing"
        kind, message = self._connection.recv()
        assert kind != "error", f"the child failed:\n{message}"
        return message


def _run(function, connection, arguments):
    try:
        connection.send(("message", function(Line(connection), *arguments)))
    except BaseException:
        connection.send(("error", traceback.format_exc()))


class Child(Line):
    """Runs function(line, *arguments). What it returns is its last message."""

    def __init__(self, method, function, arguments):
        context = multiprocess.get_context(method)
        ours, theirs = context.Pipe()
        super().__init__(ours)
        self._process = context.Process(target=_run, args=(function, theirs, arguments), daemon=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # forking beside threads is under test
            self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def result(self):
        result = self.receive()
        self.join()
        return result

    def join(self):
        self._process.join(PATIENCE)
        assert self._process.exitcode is not None
        return self._process.exitcode

    def kill(self):
        self._process.kill()
        self.join()

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        self.wait_until_stopped()

    def wait_until_stopped(self):
        eventually(lambda: is_stopped(self.pid), "the child to stop")

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)


class Children:
    def __init__(self):
        self._all = []

    def start(self, function, *arguments, method="fork"):
        self._all.append(Child(method, function, arguments))
        return self._all[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in self._all:
            child.kill()
