# @package _global_
# Zhou et al., Figure 1: accuracy against n.
defaults:
  - zhou

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.max_rows: 2,8,32,128,512,2048,8192,53875
      seed: 0,1,2
