# @package _global_
# The literature's: all training rows fit, but for those that a network stops early on. No guard, and no cut to the
# rows. A baseline's YAML says what else changes, with ${by_protocol:DEFAULT,PUBLISHED}.
data:
  protocol: published
model:
  guard: false
