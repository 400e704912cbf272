# @package _global_
defaults:
- override /model: ns_nn
model:
  depth: 3
