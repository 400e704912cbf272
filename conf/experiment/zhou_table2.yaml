# @package _global_
# Zhou et al., Table 2, with the width search of Appendix D.2.
defaults:
  - zhou_kitsune

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.attack: ssdp_flood,ssl_renegotiation,syn_dos,active_wiretap,arp_mitm,fuzzing,os_scan
      variant: tc_search,svm_synthetic,ns_nn2,ocsvm,isof_50,deep_svdd
      seed: 0,1,2
