# yaml-language-server: $schema=./config.schema.json
# Soft actor-critic on Pendulum. Needs the `examples` extra. See docs/configuration.md.
name: sac
seed: 0

buffers:
  policy_0:
    env: Pendulum-v1
    capacity: 1e5
    min_size: 1000
    priority: {alpha: 0.6}
    rate_limit: {samples_per_insert: 256, tolerance: 12_800}  # one batch for each step, give or take 50

samplers:
  - target: ../examples/sac.py:collect
    count: 3
    restart: {count: 3}

learners:
  - target: ../examples/sac.py:learn
    args: {solved: -150, batch_size: 256, learning_rate: 2e-3}  # a fully trained policy gets about -133

stop:
  seconds: 240              # or sooner, once the learner has solved the task
