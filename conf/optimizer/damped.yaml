# @package _global_
optimizer:
  name: damped
  lr: 0.15
  momentum: 0.9

train:
  relative: true
  longest_gradient: null
