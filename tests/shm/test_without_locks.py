"""A system without open file description locks, as an old gVisor is."""

import os
import subprocess
import sys
import uuid

from tests.processes import PATIENCE
from tests.rows import files_of

OLD_FCNTL = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int fcntl(int fd, int command, long argument) {
    return command >= 36 && command <= 38 ? errno = EINVAL, -1 : syscall(SYS_fcntl, fd, command, argument);
}
int fcntl64(int fd, int command, long argument) { return fcntl(fd, command, argument); }
"""


def test_a_manager_says_so_and_leaves_nothing(tmp_path):
    run, library = f"test-{uuid.uuid4().hex[:8]}", tmp_path / "old.so"
    build = [*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(build, input=OLD_FCNTL, text=True, check=True, timeout=PATIENCE)
    command = f"import shm_replay as sr; sr.Manager({run!r})"
    environment = os.environ | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}  # after a sanitizer's
    done = subprocess.run(
        [sys.executable, "-c", command], env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert "this system does not give the locks" in done.stderr.splitlines()[-1]
    assert not files_of(run)
