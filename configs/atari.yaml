# yaml-language-server: $schema=./config.schema.json
# Ape-X on Atari, on a GPU if there is one. Needs the `examples` extra. See docs/configuration.md.
name: atari
seed: 0
args: {env_id: ALE/Pong-v5}

buffers:
  policy_0:
    capacity: 1e6
    compressed_bytes: 1e9   # if a game's frames use this up first, the oldest steps go sooner
    min_size: 50_000
    episodic: true
    priority: {alpha: 0.6}
    fields:
      obs: {dtype: uint8, shape: [84, 84], next: true, compress: lz4}  # one frame; the reader stacks them
      action: int64
      reward: float32

samplers:
  - target: ../examples/atari.py:collect
    count: 4                # about one for each spare core
    args: {games: 8, epsilon: 0.4}

learners:
  - target: ../examples/atari.py:learn
    args: {batch_size: 512, learning_rate: 1e-4, save_to: runs/atari.pt}

stop:
  steps: 5e7                # 200 million frames, at four to a step
