# @package _global_
data:
  sampler: continuous
