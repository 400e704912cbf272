# @package _global_
# Lau et al., Table 3: the number of margins.
defaults:
  - lau

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: gs1,gs2,gs3,gs4,gs5
      seed: 0,1,2,3,4
