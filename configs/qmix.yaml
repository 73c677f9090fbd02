# yaml-language-server: $schema=./config.schema.json
# QMIX on mpe2's simple_spread. Needs the `examples` and `pettingzoo` extras. See docs/configuration.md.
name: qmix
seed: 0

buffers:
  policy_0:
    fields_from:
      target: shm_replay.recipes:recurrent_fields
      args:
        steps: 25
        policies:
          policy_0: {agents: 3, obs: 18, share_obs: 54, common_share_obs: true, discrete: 5}
    capacity: 3000          # one row is one episode
    min_size: 100
    rate_limit: {samples_per_insert: 20, tolerance: 1000}  # so that a busy machine learns the same, only later

samplers:
  - target: ../examples/qmix.py:collect
    args: {games: 8, epsilon: 0.1, explore_for: 1500}

learners:
  - target: ../examples/qmix.py:learn
    args: {updates: 3000, batch_size: 32, learning_rate: 2e-3}

stop:
  seconds: 240              # or sooner, once the learner has made its updates
  grace: 30                 # for its last test episodes
