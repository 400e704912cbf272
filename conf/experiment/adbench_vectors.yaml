# @package _global_
# Every table of ADBench's embeddings that is present, or with data.download=true every one that can be fetched.
defaults:
  - override /data: adbench_vectors

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.name: ${tables:${data._target_},${data.root},${data.download}}
      seed: 0,1,2
