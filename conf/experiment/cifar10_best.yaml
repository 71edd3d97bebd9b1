# @package _global_
# Developed on the first 40,000 examples of the shuffled data, which are its own prior set.
defaults:
  - _strong_prior
  - override /dataset: cifar10
  - _self_

architecture:
  widths: [48, 128, 192]
  mirror: true

prior:
  epochs: 18
  flip: true
  shift: 2
