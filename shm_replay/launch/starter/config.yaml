# yaml-language-server: $schema=./config.schema.json
# Train with: shm-replay run config.yaml
name: cartpole
seed: 0
args: {env_id: CartPole-v1}  # for every target that has such an argument

buffers:
  policy_0:
    env: CartPole-v1        # the fields come from this environment's spaces
    capacity: 1e5
    min_size: 1000          # the learner waits for this many steps
    priority: {alpha: 0.6}  # leave out to sample uniformly

# Each worker is a process that calls function(context, **args).
samplers:
  - target: agent.py:collect
    count: 2
    args: {epsilon: 0.4}
    restart: {count: 3}     # a sampler that dies is started again

learners:
  - target: agent.py:learn
    args: {solved: 500, learning_rate: 3e-3, batch_size: 128}

stop:
  seconds: 80               # or sooner, once the learner has solved the task

# With this line, `run --resume` continues a run that was stopped or killed.
# checkpoint: {folder: runs, seconds: 60}
