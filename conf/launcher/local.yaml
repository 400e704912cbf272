# @package _global_
defaults:
  - override /hydra/launcher: joblib

launcher:
  jobs: null # at once; by default jobs_per_gpu for each GPU, or else one for each core
  jobs_per_gpu: auto # as many as the cores and the memory allow

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.ocad_plugins.LocalLauncher
    n_jobs: ${parallel_jobs:${launcher.jobs},${launcher.jobs_per_gpu},${trainer.accelerator},${trainer.devices}}
