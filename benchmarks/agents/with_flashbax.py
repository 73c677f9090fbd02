"""flashbax's prioritized buffers, jitted for the CPU, for one process and with one thread.

The state is donated, and each call blocks until its results are ready. It draws span + 1 steps, without regard to
episodes; returns are summed from them, and weights computed, in the same jitted function. A step's next observation is
the following row's, so an episode's last one is lost. Actions are int32. Inside a jitted training loop, for which
it is made, it would not pay for a call from Python, which is most of what its `add` costs here.
"""

import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import flashbax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.agents.jobs import ADD_CAPACITY, GAMMA, Drawing, flattened, map_leaves
from benchmarks.agents.ways import Adder, Drawer
from benchmarks.contenders import Rows
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BETA

os.environ["PJRT_NPROC"] = "1"  # as every side has; passing small batches between threads also slows it
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # faster, when every call is waited for
_jit = functools.partial(jax.jit, donate_argnums=0)


def _sequences(steps: Rows) -> Rows:
    return {name: values[:, :-1] for name, values in steps.items()} | {"next_obs": steps["obs"][:, 1:]}


def _transitions(steps: Rows) -> Rows:
    done = steps["done"][:, :-1]
    discounts = (done.cumsum(1) - done == 0) * GAMMA ** jnp.arange(done.shape[1])
    first = {"obs": steps["obs"][:, 0], "action": steps["action"][:, 0], "next_obs": steps["obs"][:, -1]}
    return first | {"reward": (steps["reward"][:, :-1] * discounts).sum(1), "done": done.any(1)}


def drawers(job: Drawing, _: ExitStack) -> dict[str, Drawer]:
    buffer = flashbax.make_prioritised_trajectory_buffer(
        add_batch_size=job.streams,
        sample_batch_size=job.size,
        sample_sequence_length=job.span + 1,
        period=1,
        min_length_time_axis=job.span + 1,
        max_length_time_axis=job.duration,
        priority_exponent=ALPHA,
    )
    state, add, key = None, _jit(buffer.add), jax.random.key(0)
    for steps in job.by_time():
        steps = {name: jnp.asarray(values.swapaxes(0, 1)) for name, values in steps.items() if name != "next_obs"}
        if state is None:
            state = jax.jit(buffer.init)(map_leaves(lambda values: values[0, 0], steps))
        state = add(state, steps)

    def sample(state: Any, key: jax.Array) -> tuple[jax.Array, Rows]:
        key, used = jax.random.split(key)
        drawn = buffer.sample(state, used)
        weights = (drawn.probabilities / drawn.probabilities.min()) ** -BETA
        batch = (_sequences if job.sequences else _transitions)(drawn.experience)
        return key, batch | {"weights": weights, "indices": drawn.indices}

    jitted_sample, update = jax.jit(sample), _jit(buffer.set_priorities)
    owed = (jnp.zeros(job.size, jnp.int32), jnp.ones(job.size))

    def apart(priorities: jax.Array) -> Rows:
        nonlocal state, key
        key, batch = jitted_sample(state, key)
        state = update(state, batch["indices"], priorities)
        return batch

    @_jit
    def update_then_sample(state: Any, key: jax.Array, owed: tuple[jax.Array, jax.Array]) -> tuple[Any, ...]:
        state = buffer.set_priorities(state, *owed)
        return state, *sample(state, key)

    def together(priorities: jax.Array) -> Rows:
        """Each call updates the batch before it: in the other order, XLA copies the tree."""
        nonlocal state, key, owed
        state, key, batch = update_then_sample(state, key, owed)
        owed = (batch["indices"], priorities)
        return batch

    def cycle(advance: Callable[[jax.Array], Rows], priorities: np.ndarray) -> Job:
        on_device = jnp.asarray(priorities)

        def call() -> Rows:
            batch = advance(on_device)
            batch["obs"].block_until_ready()
            state.sum_tree_state.nodes.block_until_ready()
            return batch

        return call

    ways = {"one jitted function": together, "two jitted functions": apart}
    return {name: Drawer(functools.partial(cycle, advance), dict) for name, advance in ways.items()}


def adder(example: Rows, _: ExitStack) -> Adder:
    buffer = flashbax.make_prioritised_item_buffer(ADD_CAPACITY, 1, 1, priority_exponent=ALPHA)
    state = buffer.init(map_leaves(lambda value: jnp.asarray(np.asarray(value)), example))
    jitted_add, is_nested = _jit(buffer.add), isinstance(example["obs"], dict)

    def add(row: Rows) -> None:
        nonlocal state
        state = jitted_add(state, row if is_nested else row | {"obs": np.asarray(row["obs"])})
        state.current_index.block_until_ready()

    def first(count: int) -> Rows:
        return flattened(map_leaves(lambda values: np.array(values[0, :count]), state.experience))

    return Adder(lambda row: lambda: add(row), first)
