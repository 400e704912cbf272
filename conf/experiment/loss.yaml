# @package _global_
# The loss, on NSL-KDD unless data= says otherwise.
defaults:
  - override /data: nsl_kdd
  - override /model: theory

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.loss: hinge,logistic
      seed: 0,1,2
