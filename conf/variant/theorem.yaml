# @package _global_
model:
  depth: 27
  width: 678
  activation: relu
