# yaml-language-server: $schema=./config.schema.json
# A recurrent agent on a task that needs memory. Needs the `examples` extra. See docs/configuration.md.
name: recurrent
seed: 0

buffers:
  policy_0:
    env: Recall-v0          # registered by examples/recurrent.py
    fields:
      state: {dtype: float32, shape: [32], mutable: true}  # the recurrent state before the step, which the learner refreshes
    capacity: 1e5
    min_size: 2000
    priority: {alpha: 0.9, starts: 6}       # only the steps at which a sequence starts have a priority

samplers:
  - target: ../examples/recurrent.py:collect
    args: {games: 16, epsilon: 0.3}

learners:
  - target: ../examples/recurrent.py:learn
    args: {solved: 0.99, batch_size: 64, learning_rate: 3e-3}

stop:
  seconds: 120              # or sooner, once the learner has solved the task
