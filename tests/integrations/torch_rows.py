"""Rows whose every value can be checked, for the tests of PyTorch."""

import numpy as np
import pytest
import torch

import shm_replay as sr

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
ROWS = 200
FIELDS = {
    "x": sr.Field("int64"),
    "obs": {"pixels": sr.Field("uint8", (64, 64)), "pair": (sr.Field("bool"), sr.Field("float16", 2))},
}


def fill(buffer, count=ROWS):
    """Every value of a row follows from its x. A batch's pixels are large enough to lie in recycled memory."""
    x = np.arange(count)
    pixels = np.broadcast_to(x[:, None, None], (count, 64, 64))
    return buffer.writer().extend(x=x, obs={"pixels": pixels, "pair": (x % 2, np.stack([x, -x], 1))})


def assert_whole(batch, ids):
    x = batch["x"].cpu()
    assert (batch["obs"]["pixels"].cpu() == x[:, None, None]).all()
    assert batch["obs"]["pair"][1].cpu().tolist() == torch.stack([x, -x], 1).tolist()
    assert batch.ids.tolist() == ids[x].tolist()


def create(manager):
    return manager.create("b", FIELDS, capacity=1000, priority=sr.Prioritized(alpha=1, epsilon=0))
