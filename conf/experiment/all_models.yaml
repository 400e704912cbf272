# @package _global_
# Every model with its own recipe, on NSL-KDD unless data= says otherwise.
defaults:
  - override /data: nsl_kdd

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: glob(*,exclude=pyod)
      seed: 0,1,2
