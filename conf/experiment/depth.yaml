# @package _global_
# The depth, on NSL-KDD unless data= says otherwise.
defaults:
  - override /data: nsl_kdd
  - override /model: theory

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.depth: 2,3,4,5,8
      seed: 0,1,2
