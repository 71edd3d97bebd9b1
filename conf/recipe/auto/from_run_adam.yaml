# @package _global_
# With train.relative, a step is measured in prior scales.
optimizer:
  lr: 0.01
