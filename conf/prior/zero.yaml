# @package _global_
prior:
  name: zero
  sigma: 0.03

train:
  epochs: 25  # the posterior has everything to learn
