# @package _global_
# ocad's own geometric separator, with as many margins as the paper tries.
defaults:
  - override /data: nsl_kdd
  - override /model: geometric

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.margins: 2,3,4,5
      seed: 0,1,2
