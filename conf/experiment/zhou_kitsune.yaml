# @package _global_
# The protocol of Zhou et al. on Kitsune.
defaults:
  - override /data: kitsune
  - override /model: theory

data:
  resample: false
  split: random
model:
  guard: false
