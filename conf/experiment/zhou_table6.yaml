# @package _global_
# Zhou et al., Table 6: Table 2 with every width and size.
defaults:
  - zhou_kitsune

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.attack: ssdp_flood,ssl_renegotiation,syn_dos,active_wiretap,arp_mitm,fuzzing,os_scan
      variant: tc_search,tc_115,tc_335,tc_500,tc_678,svm_synthetic,ns_nn2,ns_nn3,ns_nn4,ocsvm,isof_50,deep_svdd
      seed: 0,1,2
