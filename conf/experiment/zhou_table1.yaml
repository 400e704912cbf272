# @package _global_
# Zhou et al., Table 1.
defaults:
  - zhou

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: tc,svm_synthetic,ocsvm,isof_50,deep_svdd,ns_nn2
      seed: 0,1,2
