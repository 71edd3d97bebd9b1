# @package _global_
# The posterior's settings were developed on the training set.
defaults:
  - _from_pixels
  - override /dataset: mnist
  - override /architecture: cnn4
  - _self_

objective:
  kl_penalty: 1.3  # the smooth loss falls faster than the error does

optimizer:
  lr: 0.1

train:
  epochs: 13
  batch_size: 125

certify:
  draws: 300000
