# @package _global_
# The posterior's settings were developed on the training set.
defaults:
  - _from_pixels
  - override /dataset: mnist
  - override /architecture: fcn
  - _self_

train:
  epochs: 25
