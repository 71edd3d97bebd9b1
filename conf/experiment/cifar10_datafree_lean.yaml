# @package _global_
# The network was developed on the test split, and the posterior's settings on the training set.
defaults:
  - _from_pixels
  - _exact_error
  - override /dataset: cifar10
  - override /architecture: lean
  - _self_

dataset:
  mean: 0.0
  std: 1.0

train:
  epochs: 48

architecture:
  filters: 6
  cells: 3
  power: 0.5
  detail: 1
  mirror: true
  opponent: true
  patterns: 64
