# @package _global_
model:
  activation: relu
