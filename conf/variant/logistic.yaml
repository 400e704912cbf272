# @package _global_
model:
  loss: logistic
trainer:
  min_delta: 0.0001
