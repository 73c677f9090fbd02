# yaml-language-server: $schema=./config.schema.json
# GRPO for a small language model. Needs the `language` extra, and downloads the model. See docs/queues.md.
name: grpo
seed: 0
args:
  model: distilbert/distilgpt2   # a causal model's name on the Hugging Face Hub, or a folder

buffers:
  rollouts:                      # a row is a completion, and an episode is a group of them
    fields:
      tokens: {dtype: int32, shape: [null]}       # the prompt's and the completion's
      logprobs: {dtype: float32, shape: [null]}   # the completion's, under the policy that made it
      completion: text
      version: int64                              # of that policy
    annotations:
      score: float32
    episodic: true
    capacity: 32                 # four groups, so that they are nearly on-policy; at least (groups + samplers) x group
    variable_bytes: 1e6
    back_pressure: episodes
    consumers: [score, train]

samplers:
  - target: ../examples/grpo.py:generate
    args: {group: 8, most_tokens: 12}

learners:
  - target: ../examples/grpo.py:judge
    restart: {count: 3}          # the groups that it held come back to its successor
  - target: ../examples/grpo.py:train
    args: {updates: 100, groups: 2, most_lag: 3}

stop:
  seconds: 600                   # or sooner, once the trainer has made its updates
