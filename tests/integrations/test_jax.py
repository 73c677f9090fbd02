"""JAX's threads do not survive a fork, which other tests use, so this runs in a process of its own."""

import pickle

import numpy as np
import pytest

import shm_replay as sr
from shm_replay import recipes
from tests.effort import need
from tests.recipes import episodes
from tests.rows import STEP, play

FIELDS = {"x": sr.Field("int32"), "obs": {"pixels": sr.Field("uint8", (64, 64)), "pair": (sr.Field("float32"),) * 2}}


def _use_with_jax(_, buffer, recurrent, episodic):
    reader = buffer.reader(seed=0)
    reader.sample(1)  # JAX may come after the first batch
    import jax
    import jax.numpy as jnp

    traces = []

    @jax.jit
    def errors(batch):
        traces.append(batch.size)
        return batch.weights * (batch["obs/pixels"].mean(axis=(1, 2)) + batch["obs"]["pair"][1])

    for _ in range(3):
        batch = reader.sample(32, beta=0)
        assert errors(batch).tolist() == (3 * batch["x"]).tolist()
    assert traces == [32]

    # On the CPU, JAX may share the batch's memory. It must then not be recycled.
    batch = reader.sample(32)
    ids, x, moved = batch.ids, batch["x"].copy(), jax.device_put(batch)
    del batch
    for _ in range(100):
        reader.sample(32)
    assert isinstance(moved["x"], jax.Array)
    assert (moved["obs"]["pixels"] == x[:, None, None]).all()
    assert jax.tree.map(lambda array: array[:5], moved).size == 5
    with pytest.raises(AttributeError, match=r"no ids\. Take it from the batch as it was sampled"):
        _ = moved.ids

    with pytest.raises(sr.InvalidInput, match="as it was sampled"):
        reader.update_priorities(moved, 1)
    assert recipes.scale_frames(moved).weights is moved.weights

    for dtype in (jnp.float32, jnp.bfloat16):
        assert reader.update_priorities(ids, moved["x"].astype(dtype) + 1) == 32
        assert reader.read(ids).info["priority"].tolist() == (x + 1).tolist()

    assert sr.Field(jnp.bfloat16) == sr.Field("bfloat16")
    with pytest.raises(sr.InvalidInput, match="cannot be a field's dtype"):
        sr.Field(jnp.float8_e5m2)

    ragged = sr.Ragged(np.arange(3, dtype=np.int32), [2, 0, 1], pad=9)
    assert jax.jit(lambda each: each.padded(2, "left"))(ragged).tolist() == [[0, 1], [9, 9], [9, 2]]
    assert jax.device_put(ragged)[np.array([2, 0])].padded().tolist() == [[2, 9], [0, 1]]
    with pytest.raises(sr.InvalidInput, match="Pass length="):
        jax.jit(lambda each: each.padded())(ragged)

    mixed = recipes.MixIn(reader, replay_ratio=0.5).sample(32, beta=0)
    assert errors(mixed).tolist() == (3 * mixed["x"]).tolist()
    episode = recipes.RecurrentReader(recurrent).sample(1)
    last_reward = jax.jit(lambda batch: batch["solo"]["rewards"][0, batch.lengths[0] - 1, 0, 0])
    assert last_reward(episode) == episode["solo"]["rewards"][0, 2, 0, 0]
    assert last_reward(recipes.combine([episode, episode])) == last_reward(episode)

    for drawn in (reader.sample(4), mixed, episode, recipes.combine([episode, episode])):
        image = jax.device_put(drawn)
        for same in (image, jax.jit(lambda batch: batch)(drawn), pickle.loads(pickle.dumps(image))):
            assert jax.tree.structure(same) == jax.tree.structure(drawn)
            assert jax.tree.all(jax.tree.map(np.array_equal, drawn, same))
        carried, _ = jax.lax.scan(lambda batch, _: (batch, None), drawn, length=2)
        assert (type(carried), carried.size) == (type(drawn), drawn.size)
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), reader.sample(4), jax.device_put(reader.sample(4)))
    assert jax.vmap(errors)(stacked).shape == (2, 4)

    reader = episodic.reader(sr.Sequences(4, step_ids=True), seed=0)
    batch = reader.sample(32)
    assert set(jax.device_put(batch)) == set(batch) - {"step_ids"}
    assert reader.annotate(batch, seen=jax.jit(lambda batch: batch["obs"] + 1)(batch)) == batch["mask"].sum()
    assert reader.read(reader.ids()[:1])["seen"].tolist() == [[1, 2, 3, 0]]


def test_batches_pass_to_jax_as_they_are(manager, children):
    need("jax")
    buffer = manager.create("b", FIELDS, capacity=100, priority=sr.Prioritized())
    x = np.arange(50)
    buffer.writer().extend(x=x, obs={"pixels": np.broadcast_to(x[:, None, None], (50, 64, 64)), "pair": (x, 2 * x)})
    recurrent = episodes.create(manager)
    recipes.RecurrentWriter(recurrent).extend(episodes.episodes([3]))
    episodic = manager.create("e", STEP, capacity=9, episodic=True, annotations={"seen": sr.Field("int32")})
    play(episodic.writer(), range(4))
    children.start(_use_with_jax, buffer, recurrent, episodic, method="spawn").result()
