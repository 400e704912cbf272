# @package _global_
# Zhou et al., Table 5: Table 1 with all sizes of NS-NN.
defaults:
  - zhou

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: tc,svm_synthetic,ocsvm,isof_50,deep_svdd,ns_nn2,ns_nn3,ns_nn4
      seed: 0,1,2
