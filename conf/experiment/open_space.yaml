# @package _global_
# Lau et al.'s open space risk: how much of ever larger boxes a model accepts, if it saw anomalies on one side only.
defaults:
  - override /data: one_sided

model:
  guard: false # it would close any model's region
measure: [open_space]
metric: [open_space_256, open_space_16, open_space_1]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: halfspace,equality,geometric
      seed: 0,1,2
