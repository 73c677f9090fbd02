# yaml-language-server: $schema=./config.schema.json
# An actor-critic with self-imitation, on a task with one rare reward. Needs the `examples` extra. See docs/configuration.md.
name: self_imitation
seed: 0

buffers:
  policy_0:                 # episodes on their way to the learner, which takes each once
    env: KeyAndChest-v0     # registered by examples/self_imitation.py
    capacity: 2048          # small, so that they are nearly on-policy; at least 51 x (all games + episodes)
    back_pressure: episodes # samplers wait rather than evict one that was not taken
  imitation:                # the learner's copies of their steps
    fields:
      obs: {dtype: float32, shape: [15]}
      action: int64
      returns: float32
    capacity: 1e5
    priority: {alpha: 0.6}

samplers:
  - target: ../examples/self_imitation.py:collect
    args: {games: 16}

learners:
  - target: ../examples/self_imitation.py:learn
    args: {updates: 200, episodes: 16, imitations: 4, batch_size: 256}

stop:
  seconds: 240              # or sooner, once the learner has made its updates
