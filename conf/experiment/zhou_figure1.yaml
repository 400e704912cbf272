# @package _global_
# Zhou et al., Figure 1 and Section 5.2.2: accuracy against n, with and without calibration.
defaults:
  - zhou

measure: [uncalibrated]
metric: [accuracy, accuracy_uncalibrated, accuracy_uniform]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.max_rows: 2,8,32,128,512,2048,8192,53875
      seed: 0,1,2
