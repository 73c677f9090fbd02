# yaml-language-server: $schema=./config.schema.json
# Neural fictitious self-play on Kuhn poker. Needs the `examples` and `pettingzoo` extras. See docs/configuration.md.
name: nfsp
seed: 0

buffers:
  player_0: &ring           # every recent step, for the best response
    episodic: true
    capacity: 50_000
    min_size: 1000
    fields:
      obs: {dtype: float32, shape: [9], next: true}
      action: int64
      reward: float32
      best_response: bool   # whether the player followed its best response in this game
  player_1: *ring
  player_0_reservoir: &reservoir  # a uniform sample of all best responses, for the average policy
    eviction: reservoir
    capacity: 20_000
    min_size: 200
    fields:
      obs: {dtype: float32, shape: [9]}
      action: int64
  player_1_reservoir: *reservoir

samplers:
  - target: ../examples/nfsp.py:collect
    args: {eta: 0.1, epsilon: 0.06}

learners:
  - target: ../examples/nfsp.py:learn
    args: {updates: 6000, batch_size: 256, learning_rate: 1e-3}

stop:
  seconds: 120              # or sooner, once the learner has made its updates
