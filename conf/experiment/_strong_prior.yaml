# @package _global_
# A compact network, trained as well as a few epochs allow.
defaults:
  - _stochastic_head
  - override /architecture: compact
  - _self_

architecture:
  whiten: true

prior:
  fraction: 0.8
  optimizer: muon
  lr: 0.1
  momentum: 0.8
  weight_decay: 0.03
  schedule: linear
  batch_size: 128
  dropout: 0.0
  label_smoothing: 0.1
