# @package _global_
# All models fit on the same rows, and others are kept to stop early and to set the threshold.
