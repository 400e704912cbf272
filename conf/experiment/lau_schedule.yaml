# @package _global_
# Lau et al.'s three separators on the paper's own schedule: batches of 32, for up to 500 epochs.
defaults:
  - lau

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2,3,4
      variant: hs_long,es_long,gs2_long
