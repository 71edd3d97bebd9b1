# @package _global_
# Developed on the first 42,000 examples of the shuffled data, which are its own prior set.
defaults:
  - _strong_prior
  - override /dataset: mnist
  - _self_

architecture:
  widths: [24, 48, 96]

prior:
  fraction: 0.7
  epochs: 14
  shift: 2
  warp: 12
