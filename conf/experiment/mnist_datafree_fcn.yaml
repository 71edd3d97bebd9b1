# @package _global_
# The posterior's settings were developed on the training set.
defaults:
  - _from_pixels
  - override /dataset: mnist
  - override /architecture: fcn
  - _self_

objective:
  kl_penalty: 1.4  # the smooth loss falls faster than the error does

optimizer:
  lr: 0.1

train:
  epochs: 18
