# @package _global_
# Lau et al., Table 2.
defaults:
  - lau

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: svm_seen,ocsvm_n,ocsvm_a,isof_n,isof_a,lof_n,lof_a,hs,es,gs1,gs2
      seed: 0,1,2,3,4
