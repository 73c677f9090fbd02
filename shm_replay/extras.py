"""Importing the libraries that are extras, so that a missing one says what to install."""

import contextlib
from collections.abc import Iterator

from shm_replay.errors import ReplayError

# For each extra in setup.cfg: the library's name, what pip calls it, and the modules that it needs.
_EXTRAS = {
    "hdf5": ("h5py", "h5py", {"h5py"}),
    "jpeg": ("simplejpeg", "simplejpeg", {"simplejpeg"}),
    "minari": ("Minari", '"minari[hdf5]" pillow', {"minari", "h5py", "PIL"}),
    "parquet": ("pyarrow", "pyarrow", {"pyarrow"}),
    "pettingzoo": ("PettingZoo", "pettingzoo", {"pettingzoo"}),
    "plot": ("matplotlib", "matplotlib", {"matplotlib"}),
    "sb3": ("Stable-Baselines3", "stable-baselines3", {"stable_baselines3", "torch"}),
    "torch": ("PyTorch", "torch", {"torch"}),
}


class MissingExtra(ReplayError, ModuleNotFoundError):
    """An optional library is not installed."""


@contextlib.contextmanager
def importing(extra: str) -> Iterator[None]:
    """Put this around the imports of an extra's libraries. A fault inside one of them passes unchanged."""
    library, packages, modules = _EXTRAS[extra]
    try:
        yield
    except ModuleNotFoundError as missing:
        module = (missing.name or "").partition(".")[0]
        if module not in modules:
            raise
        raise MissingExtra(
            f'this needs {library}, and "{module}" is not installed. Run `pip install {packages}`, or install '
            f"shm_replay with its `{extra}` extra.",
            name=module,
        ) from None
