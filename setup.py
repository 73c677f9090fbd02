"""Builds the C core. The metadata is in setup.cfg."""

import os
import platform
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
    sys.exit(
        f"shm_replay needs Linux on x86-64 or AArch64, and this is {sys.platform} on {platform.machine()}. "
        "On Windows use WSL 2; on macOS use a Linux container."
    )

if "t" in sys.abiflags:  # the core leaves some of its state to the GIL's guard
    sys.exit("shm_replay does not support free-threaded Python. Install it into a build with the GIL.")


class BuildCore(build_ext):
    """Uses all cores, and says what to install where the compiler would only say that a file is missing."""

    def build_extensions(self) -> None:
        compiler = self.compiler.compiler_so[0]
        if not shutil.which(compiler):
            sys.exit(
                f"shm_replay needs a C compiler, and {compiler} was not found. "
                "Install one: `apt install build-essential` or `dnf install gcc`."
            )
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            version = sysconfig.get_python_version()
            sys.exit(
                "shm_replay needs Python's C headers, and Python.h was not found. "
                f"Install them: `apt install python{version}-dev` or `dnf install python{version}-devel`."
            )
        compile_some = self.compiler.compile

        def compile_side_by_side(sources: list[str], extra_postargs: list[str], **options: object) -> list[str]:
            def compile_one(source: str) -> str:
                # LZ4's loop over a match is half again as slow if the linker happens to put it across a cache line.
                own = ["-falign-loops=32"] if Path(source).name == "lz4.c" else []
                return compile_some([source], extra_postargs=[*own, *extra_postargs], **options)[0]

            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                return list(pool.map(compile_one, sources))

        self.compiler.compile = compile_side_by_side
        super().build_extensions()


core = Path("shm_replay/_core")
flags = ["-std=gnu11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-math-errno"]
flags += ["-ffp-contract=off", "-fno-trapping-math"]  # the same bits on every processor; comparisons can be vectorised
flags += os.environ.get("SHM_REPLAY_CFLAGS", "").split()

# The wheel serves this Python and later ones. It must not claim earlier ones: whatever Py_LIMITED_API says, the
# headers of 3.12 leave out references to None that 3.11 counts, and those of 3.13 a parser that both need.
oldest = f"cp3{sys.version_info.minor}"

setup(
    options={"bdist_wheel": {"py_limited_api": oldest}},
    cmdclass={"build_ext": BuildCore},
    ext_modules=[
        Extension(
            "shm_replay._core.native",
            sources=[*sorted(map(str, core.rglob("*.c"))), "third_party/lz4/lz4.c"],
            depends=sorted(map(str, core.rglob("*.h"))),
            include_dirs=[str(core), "third_party", numpy.get_include()],
            define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", "1"), ("LZ4LIB_VISIBILITY", "")],
            extra_compile_args=flags,
            extra_link_args=flags,
            libraries=["m", "pthread"],
            py_limited_api=True,
        )
    ],
)
