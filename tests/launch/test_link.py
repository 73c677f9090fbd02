"""Reporting metrics. A link's stop ends every wait in its process, so these run in a process of their own."""

import subprocess
import sys
import textwrap

PRELUDE = """\
import json, socket, threading
import numpy as np, pytest
from shm_replay.errors import InvalidInput
from shm_replay.launch.link import SocketLink
launcher, channel = socket.socketpair()
channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
link = SocketLink(channel)
"""


def run(body):
    subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(body)], check=True, timeout=60)


def test_reporting_goes_on_while_the_launcher_reads_nothing_and_loses_nothing():
    run("""
        metrics = {f"{i:0100}": 1 for i in range(256)}  # one message is more than the socket holds
        link.report(metrics)
        launcher.recv(1, socket.MSG_PEEK)  # the sender has begun, and cannot finish
        for _ in range(999):
            link.report(metrics)
        threading.Thread(target=lambda: (link.close(), channel.shutdown(socket.SHUT_WR))).start()
        sent = [json.loads(line)["metrics"]["0" * 100] for line in launcher.makefile() if "metrics" in line]
        assert np.sum(sent, axis=0).tolist() == [1000, 1000, len(sent)]
    """)


def test_a_refused_report_reports_nothing():
    run("""
        for bad in ({"x": "1"}, {"x": np.zeros(2)}, {"x": None}, {1: 1}, {str(i): 0 for i in range(256)}):
            with pytest.raises(InvalidInput, match="metric"):
                link.report({"good": 1, **bad})
        link.report({"a": np.ones(1), "b": np.float32(2), "c": True})
        link.close()
        sent = json.loads(next(line for line in launcher.makefile() if "metrics" in line))
        assert sent == {"metrics": {"a": [1, 1, 1], "b": [2, 1, 2], "c": [1, 1, 1]}}
    """)
