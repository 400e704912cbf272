# @package _global_
model:
  width: 1000
