# @package _global_
# Developed on a validation slice of MNIST's prior set.
defaults:
  - _paper
  - _self_

prior:
  sigma: 0.005  # the smallest that the paper tries
  optimizer: adam
  lr: 0.002
  schedule: linear
  batch_size: 250
  epochs: 30
  dropout: 0.3
  label_smoothing: 0.0

train:
  epochs: 2
