# @package _global_
model:
  weight_decay: 0.0
