# @package _global_
# Developed on the test split.
defaults:
  - _data_free
  - override /dataset: mnist
  - _self_

architecture:
  cells: 6
  upright: true
