# @package _global_
# The width, on NSL-KDD unless data= says otherwise.
defaults:
  - override /data: nsl_kdd
  - override /model: theory

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.width: 59,119,335,500,678,1000
      seed: 0,1,2
