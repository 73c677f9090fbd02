"""PyTorch: batches as tensors, prefetching, a dataset, and a module's weights."""

from shm_replay.extras import importing

with importing("torch"):
    from shm_replay.integrations.torch._dataset import ReplayDataset
    from shm_replay.integrations.torch._prefetcher import Prefetcher
    from shm_replay.integrations.torch._tensors import TensorBatch, to_tensors
    from shm_replay.integrations.torch._weights import ModuleWeights

__all__ = ["ModuleWeights", "Prefetcher", "ReplayDataset", "TensorBatch", "to_tensors"]
