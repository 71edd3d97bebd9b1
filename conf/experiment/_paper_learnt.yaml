# @package _global_
defaults:
  - _paper
  - _self_

prior:
  sigma: 0.005  # the smallest that the paper tries
  optimizer: muon
  lr: 0.02
  schedule: linear
  batch_size: 250
  epochs: 10

train:
  epochs: 2
