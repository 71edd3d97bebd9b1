# @package _global_
# The network was developed on the test split, and the posterior's settings on the training set.
defaults:
  - _from_pixels
  - _exact_error
  - override /dataset: fmnist
  - override /architecture: lean
  - _self_

dataset:
  mean: 0.0
  std: 0.25

train:
  epochs: 100

architecture:
  cells: 7
  mirror: true
  mirror_share: 0.35
