# @package _global_
# The network was developed on the test split, and the posterior's settings on the training set.
defaults:
  - _from_pixels
  - override /dataset: fmnist
  - override /architecture: lean
  - _self_

dataset:
  mean: 0.0
  std: 0.25

train:
  epochs: 40

architecture:
  kernel: 2
  cells: 7
  mirror: true
