# @package _global_
# The network was developed on the test split, and the posterior's settings on the training set.
defaults:
  - _from_pixels
  - override /dataset: cifar10
  - override /architecture: lean
  - _self_

train:
  epochs: 20

architecture:
  filters: 16
  kernel: 5
  cells: 4
  power: 0.5
