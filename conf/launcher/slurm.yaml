# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

launcher:
  partition: null
  account: null
  qos: null
  constraint: null
  setup: [] # shell lines before each job, such as "module load cuda"
  gpus: 1 # for each job; 0 on a partition that has none
  cpus: 4
  memory_gb: 8
  minutes: 120
  parallel: 64 # the most jobs that run at once
  requeues: 10 # how often a job that runs out of time goes back in the queue

hydra:
  mode: MULTIRUN
  launcher:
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
