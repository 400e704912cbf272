# @package _global_
data:
  seen: [dos]
