# @package _global_
# Developed on the first 48,000 examples of the shuffled data, which are its own prior set.
defaults:
  - _strong_prior
  - override /dataset: fmnist
  - _self_

architecture:
  widths: [32, 64, 128]
  mirror: true

prior:
  epochs: 24
  flip: true
  shift: 1
  erase: 8
