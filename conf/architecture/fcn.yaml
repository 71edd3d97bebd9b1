# @package _global_
architecture:
  name: fcn

# With smoothed labels, a prior needs less dropout and fewer epochs.
prior:
  epochs: auto
  lr: 0.0015
  schedule: linear
  dropout: 0.05
  label_smoothing: 0.05
