# @package _global_
# Zhou et al., Table 3: one change at a time.
defaults:
  - zhou

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: tc,width_1000,width_678,width_335,width_119,width_59,depth_2,depth_4,depth_5,depth_8,depth_11,depth_27,relu,logistic,no_decay,ratio_30,continuous
      seed: 0,1,2
