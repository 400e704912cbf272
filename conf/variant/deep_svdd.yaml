# @package _global_
defaults:
- override /model: deep_svdd
