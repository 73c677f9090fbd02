"""The core's Python tests, the fuzzers among them, on an extension built with AddressSanitizer and UBSan."""

import sys
from pathlib import Path

import pytest

from tests.faults.build import build_package
from verification.commands import PATIENCE, ROOT, run, succeed, without_random_addresses

FLAGS = ["-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-fno-wrapv"]
# The interpreter leaks on purpose, tests ask for more memory than there is, and a stack for each malloc is slow.
ASAN_OPTIONS = "detect_leaks=0 allocator_may_return_null=1 quarantine_size_mb=16 malloc_context_size=2"
SUITES = ["replay", "shm", "debug", "fuzz"]
# By appending the repository to the path, pytest leaves this build first for spawned children too.
RUN_TESTS = """
import os, sys, pytest
from shm_replay._core import native
assert native.__file__.startswith(os.environ["PYTHONPATH"].split(":")[0]), native.__file__
sys.exit(pytest.main(["-q", "--import-mode=append", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


@pytest.fixture(scope="module")
def package():
    return build_package("sanitized", FLAGS)


def python(package, reports, *arguments):
    """Reports go to files, so that one from a child whose fate no test checks still counts."""
    result = run(
        *without_random_addresses(),
        *(sys.executable, "-c", *arguments),
        SHM_REPLAY_TESTS="all" if "fuzz" in str(arguments[-1]) else "light",
        PYTHONSAFEPATH="1",  # or the working directory, with the usual build, would come first in every child
        PYTHONPATH=f"{package}:{ROOT}",  # some children import the tests
        # ASan must find C++'s throw as it starts, or it aborts at the first exception inside matplotlib.
        LD_PRELOAD=succeed("gcc", "-print-file-name=libasan.so").strip() + " libstdc++.so.6",
        ASAN_OPTIONS=f"{ASAN_OPTIONS} log_path='{reports}/report'",
        UBSAN_OPTIONS="print_stacktrace=1",
    )
    texts = map(Path.read_text, reports.glob("report.*"))
    return result, [text for text in texts if "ERROR" in text or "runtime error" in text]


def test_the_sanitizers_are_on(package, tmp_path):
    library = next(package.glob("shm_replay/_core/*.so")).read_bytes()
    assert b"__asan_report_load" in library
    assert b"__ubsan_handle" in library
    overflow = "import ctypes, numpy; array = numpy.empty(5000, 'u1'); ctypes.memset(array.ctypes.data, 0, 5001)"
    _, reports = python(package, tmp_path, overflow)
    assert "heap-buffer-overflow" in "".join(reports)


@pytest.mark.timeout(PATIENCE + 10)
@pytest.mark.parametrize("suite", SUITES)
def test_the_core_under_sanitizers(package, tmp_path, suite):
    result, reports = python(package, tmp_path, RUN_TESTS, ROOT / "tests" / suite)
    assert not reports, reports[0]
    assert result.returncode == 0, result.stdout
