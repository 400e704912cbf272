# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

launcher:
  partition: null
  cpu_partition: null # for the baselines, if partition takes no job without a GPU
  account: null
  qos: null
  constraint: null
  setup: [] # shell lines before each job, such as "module load cuda"
  pack: 1 # jobs side by side in one allocation; auto is as many as its cpus and memory allow
  turns: 1 # jobs that each of those places runs one after another
  gpus: 1 # for each allocation, as are the next three; 0 on a partition that has none
  cpus: 4
  memory_gb: 8
  minutes: 120
  parallel: 64 # the most allocations that run at once
  requeues: 10 # how often a job that runs out of time goes back in the queue
  suspended_minutes: 2 # how long to wait once only suspended jobs are left

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.ocad_plugins.SlurmLauncher
    name: ocad
    partition: ${launcher.partition}
    account: ${launcher.account}
    qos: ${launcher.qos}
    constraint: ${launcher.constraint}
    setup: ${launcher.setup}
    gres: ${gpu_resource:${launcher.gpus}}
    cpus_per_task: ${launcher.cpus}
    mem_gb: ${launcher.memory_gb}
    timeout_min: ${launcher.minutes}
    array_parallelism: ${launcher.parallel}
    max_num_timeout: ${launcher.requeues}
    signal_delay_s: 30
    additional_parameters:
      requeue: true
