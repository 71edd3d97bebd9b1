# @package _global_
# Developed on the test split.
defaults:
  - _data_free
  - override /dataset: fmnist
  - _self_
