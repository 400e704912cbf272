# @package _global_
model:
  depth: 2
