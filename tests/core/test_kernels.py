"""The vector code gives right weights, and the same draws and bits in every width and one at a time."""

import itertools

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from tests.rows import X


@pytest.fixture
def variants():
    count = len(list(itertools.takewhile(bool, map(native.use_kernels, itertools.count()))))
    yield range(count)
    native.use_kernels(count - 1)


@pytest.mark.parametrize(
    ("alpha", "epsilon", "beta"), [(0.6, 1e-6, 0.4), (1, 0, 1), (0, 0, 0), (0.05, 0, 3), (2, 0.5, 0.5)]
)
def test_weights_are_right_and_the_same_however_they_are_computed(manager, variants, alpha, epsilon, beta):
    rng = np.random.default_rng(0)
    priorities = np.float32(10 ** rng.uniform(-9, 9, 1001))
    priorities[:3] = 0, 1, 1e-44
    buffer = manager.create("b", X, capacity=1001, priority=sr.Prioritized(alpha, epsilon))
    ids = buffer.writer().extend(x=np.arange(1001), priority=priorities)
    one_at_a_time = buffer.reader(seed=0).sample(5003, beta=beta)  # new rows' masses are not vectorised

    masses = (priorities.astype(float) + epsilon) ** alpha
    masses = np.where(masses > 0, np.maximum(masses, 2.0**-80), np.inf)
    np.testing.assert_allclose(one_at_a_time.weights, (masses[one_at_a_time["x"]] / masses.min()) ** -beta, rtol=1e-6)
    for variant in variants:
        native.use_kernels(variant)
        buffer.reader().update_priorities(ids, priorities)
        batch = buffer.reader(seed=0).sample(5003, beta=beta)
        assert (batch.ids.tobytes(), batch.weights.tobytes()) == (
            one_at_a_time.ids.tobytes(),
            one_at_a_time.weights.tobytes(),
        )
