# @package _global_
# The model stays that of config.yaml.
