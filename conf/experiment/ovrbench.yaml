# @package _global_
# Every table of OvRBench that is present, or with data.download=true every one that can be fetched.
defaults:
  - override /data: ovrbench

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.name: ${tables:${data._target_},${data.root},${data.download}}
