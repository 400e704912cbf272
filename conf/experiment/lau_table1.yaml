# @package _global_
# Lau et al., Table 1.
defaults:
  - lau

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: svm_seen,ocsvm_a,hs,gs1,gs2
      seed: 0,1,2,3,4
