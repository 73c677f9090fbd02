"""Which processor this is and which vector instructions are in use, and how to do without AVX-512."""

import itertools
import os
import platform
import sys
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__

from shm_replay._core import native

_NO_AVX512 = {
    "NPY_DISABLE_CPU_FEATURES": " ".join(name for name in __cpu_dispatch__ if name.startswith(("AVX512", "X86_V4"))),
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


def _is_avx512_off() -> bool:
    return _NO_AVX512.items() <= os.environ.items()


def choose_kernels() -> str:
    """Use the core's best kernels that the environment allows, and give their name."""
    names = list(itertools.takewhile(bool, map(native.use_kernels, itertools.count())))
    if not _is_avx512_off():
        return names[-1]
    if "avx2" not in names:
        raise SystemExit(f"--avx2 needs a processor with AVX2, but this one runs only: {', '.join(names)}.")
    return native.use_kernels(names.index("avx2"))


def turn_avx512_off() -> None:
    """Starts the command again, since glibc and numpy choose their instructions as they load."""
    if not _is_avx512_off():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | _NO_AVX512)
    choose_kernels()


def describe() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    keys = ("cpu family", "model", "stepping", "CPU implementer", "CPU part")
    numbers = ", ".join(f"{key.lower().removeprefix('cpu ')} {facts[key]}" for key in keys if key in facts)
    in_numpy = [name for name in __cpu_dispatch__ if __cpu_features__[name]] or ["its baseline"]
    paths = f"{choose_kernels()} kernels, numpy up to {in_numpy[-1]}{', glibc without AVX-512' * _is_avx512_off()}"
    return f"{facts.get('model name', platform.machine())} ({numbers}), {os.cpu_count()} cores, {paths}"
