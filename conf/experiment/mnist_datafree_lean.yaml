# @package _global_
# The network was developed on the test split, and the posterior's settings on the training set.
defaults:
  - _from_pixels
  - _exact_error
  - override /dataset: mnist
  - override /architecture: lean
  - _self_

train:
  epochs: 80

architecture:
  cells: 5
  upright: true
  detail: 3
