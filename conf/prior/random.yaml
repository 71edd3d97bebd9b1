# @package _global_
defaults:
  - override /optimizer: damped
  - _self_

prior:
  name: random
  sigma: 0.03

train:
  epochs: 25  # the posterior has everything to learn
  most_epochs: 25
