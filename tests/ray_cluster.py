"""A real Ray cluster of several nodes on this machine, which can reach nothing else.

Ray contacts public addresses as it starts, so it only ever runs in a network namespace that has nothing but loopback.
The same namespace has process ids of its own, so that all in it ends with it. The nodes other than the head have an
empty /dev/shm, as another machine would.
"""

import ctypes
import fcntl
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
PATIENCE = 90
ROOT = Path(__file__).parents[1]
_AS_ROOT = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
_UNSHARE = ["unshare", *_AS_ROOT, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_SIOCSIFFLAGS, _UP, _CLONE_NEWNS = 0x8914, 0x41, 0x20000


def why_not():
    """Why no such namespace can be made here, or None."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        return "unshare and nsenter, from util-linux, are needed to keep Ray off the network"
    tried = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True, timeout=PATIENCE)
    return f"Ray cannot be kept off the network: {tried.stderr.strip()}" if tried.returncode else None


class Sandbox:
    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short, as Ray's sockets go under it
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        self.env = {key: value for key, value in inherited.items() if not key.startswith("RAY_")} | {
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.home),
            "PYTHONPATH": str(ROOT),
            "RAY_worker_niceness": "0",  # or on a busy machine they would hardly run
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        self._cluster = None
        command = [*_UNSHARE, sys.executable, "-P", __file__, "keep"]
        self._keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._keeper.stdout.readline().strip() not in ("", os.readlink("/proc/self/ns/net"))
        [self._init] = children_of(self._keeper.pid)

    def command(self, *arguments):
        """What runs these arguments inside, in the caller's working folder."""
        user = ["--user", "--preserve-credentials"] if _AS_ROOT else []
        enter = ["nsenter", f"--target={self._init}", *user, "--net", "--pid", "--mount", "--wd=."]
        return [*enter, *map(str, arguments)]

    def call(self, *arguments, **options):
        options = {"capture_output": True, "text": True, "env": self.env, "timeout": PATIENCE} | options
        return subprocess.run(self.command(*arguments), **options)

    def start_head(self):
        """It offers no CPU, so that all samplers go to the other nodes."""
        command = self.command("unshare", *_AS_ROOT, sys.executable, "-P", __file__, "cluster")  # it mounts
        self._cluster = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=self.env
        )
        self._answer()

    def start_node(self, *, cpus):
        """Returns the node's address."""
        print(cpus, file=self._cluster.stdin, flush=True)
        return self._answer()

    def _answer(self):
        assert select.select([self._cluster.stdout], [], [], PATIENCE)[0], "Ray did not start in time"
        answer = self._cluster.stdout.readline().strip()
        assert answer, "Ray did not start"
        return answer

    def bytes_sent(self):
        """All that has crossed the network."""
        return int(Path(f"/proc/{self._init}/net/dev").read_text().partition(" lo:")[2].split()[0])

    def processes(self):
        """The command line of each live process inside, by its pid outside."""
        ours, found = os.readlink(f"/proc/{self._init}/ns/pid"), {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/pid") == ours and (words := (folder / "cmdline").read_bytes()):
                    found[int(folder.name)] = words.replace(b"\0", b" ").decode(errors="replace").strip()
        del found[self._init]
        return found

    def outside(self, pid):
        """The pid by which we know a process that has this one inside."""
        for candidate in self.processes():
            with suppress(OSError):
                status = Path(f"/proc/{candidate}/status").read_text()
                if status.partition("NSpid:")[2].partition("\n")[0].split()[-1] == str(pid):
                    return candidate
        raise LookupError(pid)

    def kill_node(self, address):
        """Kill all that runs on a node, which is what shares its view of /dev/shm."""
        processes = self.processes()
        raylet = next(pid for pid, words in processes.items() if f"--node_ip_address={address} " in words)
        node = os.readlink(f"/proc/{raylet}/ns/mnt")
        doomed = []
        for pid in processes:
            with suppress(OSError):
                doomed += [pid] * (os.readlink(f"/proc/{pid}/ns/mnt") == node)
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none of them can report another's death
            for pid in doomed:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def close(self):
        self._keeper.communicate(timeout=PATIENCE)
        if self._cluster:
            self._cluster.communicate(timeout=PATIENCE)
        shutil.rmtree(self.home, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def children_of(parent):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            found += [int(stat.parent.name)] * (stat.read_text().rpartition(")")[2].split()[1] == str(parent))
    return found


def _keep():
    """The namespace's first process. It lasts until its input closes, as it does when the caller dies."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # orphans are then reaped
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP))
    print(os.readlink("/proc/self/ns/net"), flush=True)
    sys.stdin.read()


def _run_cluster():
    """Starts the head, and then a node for each line of input, which gives its CPUs. Answers with their addresses."""
    from ray.cluster_utils import Cluster

    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    cluster, libc = Cluster(shutdown_at_exit=False), ctypes.CDLL(None)
    common = {"object_store_memory": 300_000_000, "include_dashboard": False}

    def add_node(address, cpus):  # in a thread, whose mounts its children inherit
        assert libc.unshare(_CLONE_NEWNS) == 0
        assert libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, None) == 0
        cluster.add_node(node_ip_address=address, num_cpus=cpus, **common)
        return address

    # A dead node is noticed in 5 s rather than 20.
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    cluster.add_node(gcs_server_port=int(ADDRESS.partition(":")[2]), num_cpus=0, _system_config=checks, **common)
    print(ADDRESS, file=answers)
    threads = []  # kept, since Ray's processes die with the thread that started them
    for number, line in enumerate(sys.stdin, 2):
        threads.append(ThreadPoolExecutor(1))
        print(threads[-1].submit(add_node, f"127.0.0.{number}", int(line)).result(), file=answers)


if __name__ == "__main__":
    _keep() if sys.argv[1] == "keep" else _run_cluster()
