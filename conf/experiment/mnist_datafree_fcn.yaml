# @package _global_
# The posterior's settings were developed on the training set.
defaults:
  - _from_pixels
  - override /dataset: mnist
  - override /architecture: fcn
  - _self_

optimizer:
  lr: 0.1

train:
  epochs: 40
