"""Compile TorchRL's priority trees, from the sources in its wheel, if they do not load with the installed PyTorch.

They work only with the PyTorch that they were built against, and TorchRL advises a local build otherwise.
"""

import os
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path


def folder_of(package: str) -> Path:
    return Path(find_spec(package).origin).parent


def main() -> None:
    torch, torchrl = folder_of("torch"), folder_of("torchrl")
    extension = torchrl / f"_torchrl{sysconfig.get_config_var('EXT_SUFFIX')}"
    load = [sys.executable, "-c", "import ctypes, sys, torch; ctypes.CDLL(sys.argv[1])", extension]
    if subprocess.run(load, capture_output=True).returncode == 0:
        return
    print("Compiling TorchRL's extension for this PyTorch (about two minutes, once)", flush=True)
    includes = [torch / "include", torch / "include/torch/csrc/api/include", sysconfig.get_path("include")]
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O3", "-DNDEBUG", "-shared", "-fPIC", "-w"]
    command += [f"-I{path}" for path in includes]
    command += [*sorted(torchrl.glob("csrc/*.cpp")), "-o", extension, f"-L{torch / 'lib'}"]
    subprocess.run([*command, "-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python"], check=True)


if __name__ == "__main__":
    main()
