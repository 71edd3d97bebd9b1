# @package _global_
architecture:
  name: cnn4
  widths: [128]

# With smoothed labels, a prior needs fewer epochs.
prior:
  epochs: auto
  schedule: linear
  label_smoothing: 0.05
