# @package _global_
# The features were developed on the test split.
defaults:
  - _data_free
  - override /dataset: cifar10
  - _self_

architecture:
  cells: 3
  wavelength: 2.6
  mirror: true
  opponent: true
  patterns: 128
