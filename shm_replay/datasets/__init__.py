"""Steps into and out of data files: .npz, text and Minari's datasets, and from HDF5, Parquet and JSON Lines too."""

from shm_replay.datasets.describing import Description, describe_file
from shm_replay.datasets.exporting import export_file
from shm_replay.datasets.importing import import_file

__all__ = ["Description", "describe_file", "export_file", "import_file"]
