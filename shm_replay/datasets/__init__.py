"""Steps into and out of data files: numpy's .npz, text with one transition on each line, and Minari's datasets."""

from shm_replay.datasets.describing import Description, describe_file
from shm_replay.datasets.exporting import export_file
from shm_replay.datasets.importing import import_file

__all__ = ["Description", "describe_file", "export_file", "import_file"]
