# @package _global_
optimizer:
  name: damped
  lr: 0.15
  momentum: 0.9
  damping: 30.0

train:
  relative: true
  longest_gradient: null
