# yaml-language-server: $schema=./config.schema.json
# cartpole.yaml with its samplers on Ray, and the same agent. Needs the `ray` extra. See docs/integrations.md.
name: cartpole_ray
seed: 0
args: {env_id: CartPole-v1}  # for every target that has such an argument

buffers:
  policy_0:
    env: CartPole-v1
    capacity: 1e5
    min_size: 1000
    priority: {alpha: 0.6}

samplers:
  - target: shm_replay.launch.starter.agent:collect
    count: 2
    args: {epsilon: 0.4}
    restart: {count: 3}
    ray:
      # Without an address this joins the cluster that this machine is a node of, or else starts Ray here for the run.
      # address: 10.0.0.1:6379
      resources: {CPU: 1}   # for each sampler

learners:
  - target: shm_replay.launch.starter.agent:learn
    args: {solved: 500, learning_rate: 3e-3, batch_size: 128}

stop:
  seconds: 120              # or sooner, once the learner has solved the task
