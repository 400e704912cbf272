# @package _global_
# n'/n, on NSL-KDD unless data= says otherwise. s stays at a half, where Zhou et al.'s row for n' = 30n has 1/31.
defaults:
  - override /data: nsl_kdd
  - override /model: theory

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.anomaly_ratio: 0.1,0.3,1,3,10,30
      seed: 0,1,2
